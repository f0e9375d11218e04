#pragma once

#include "kiln/target.h"
#include "kiln/variant.h"

namespace kiln {

/// Defines `variant::Given`, which has the members that common/variant.h asks for. A compiler
/// reports a mistake in a text by its own line, in a file named after it.
Header variant_header(Variant variant);

}  // namespace kiln
