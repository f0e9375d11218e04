// A variant, from the JSON that `Variant::json` writes.
#pragma once

#include "kiln/variant.h"
#include "lib/json/section.h"

namespace kiln::warm {

/// An object, or the text of one, as `--dry-run --json` gives it.
Variant read_variant(const Entry& entry);

}  // namespace kiln::warm
