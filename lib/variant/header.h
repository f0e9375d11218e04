#pragma once

#include "kiln/target.h"
#include "kiln/variant.h"

namespace kiln {

/// Defines `variant::Given`, which has the members that common/variant_hooks.h asks for. A compiler
/// reports a mistake in a text by its own line, in a file named after it. Throws for a text
/// that would compile, and mean something else than it seems to.
Header variant_header(Variant variant);

}  // namespace kiln
