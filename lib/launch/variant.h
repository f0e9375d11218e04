// The values of a variant's parameters. Neither function allocates unless it throws.
#pragma once

#include "common/params.h"
#include "kiln/kernel.h"

namespace kiln {

/// The rest of the arguments must have passed their checks.
void check_variant_values(const Shape& shape, const Arguments& arguments, std::int64_t batch,
                          Device device);

/// For values that have passed that.
device::VariantValues bind_variant_values(Variant variant, const Arguments& arguments);

}  // namespace kiln
