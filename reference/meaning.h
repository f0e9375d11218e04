// The meanings of variants, for the reference.
#pragma once

#include "reference/call.h"

namespace kiln::reference {

/// Has every kind of text and of parameter, so that a target compiles it once for each shape.
/// Values turn its parts off. Its meaning is written out by hand, and needs no compiler.
///
///   score    `score * gain + bias[h][kv_idx - q_pos + reach]`
///   mask     `!masks || seen[b][q_idx][kv_idx] || kv_idx == q_pos`
///   bounds   from `q_pos - back[b][q_idx]` to `q_pos + ahead[b][q_idx]`
Variant sample_variant();

/// Null for no variant. The texts of any but the sample are compiled for the CPU.
std::shared_ptr<const VariantMeaning> meaning_of(Variant variant);

}  // namespace kiln::reference
