// The values of a variant's parameters. No function allocates unless it throws.
#pragma once

#include "common/params.h"
#include "kiln/kernel.h"

namespace kiln {

/// The rest of the arguments must have passed their checks.
void check_variant_values(const Shape& shape, const Arguments& arguments, std::int64_t batch,
                          Device device);

// These are for values that have passed that.

/// Checks the axes `q` and `k` against one sequence, whose lengths were read from the device.
void check_variant_spans(Variant variant, const Arguments& arguments, std::size_t sequence,
                         std::int64_t q_len, std::int64_t kv_len);

device::VariantValues bind_variant_values(Variant variant, const Arguments& arguments);

}  // namespace kiln
