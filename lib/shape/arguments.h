#pragma once

#include "kiln/kernel.h"

namespace kiln {

/// Calls `visit(name, tensor)` for each tensor of some `Arguments`, given or not.
void for_each_tensor(auto& a, auto visit) {
  for (const auto& [name, tensor] : {std::pair{"q", &a.q},
                                     {"k", &a.k},
                                     {"v", &a.v},
                                     {"out", &a.out},
                                     {"lse", &a.lse},
                                     {"cu_seqlens_q", &a.cu_seqlens_q},
                                     {"cu_seqlens_k", &a.cu_seqlens_k},
                                     {"block_table", &a.block_table},
                                     {"cache_lens", &a.cache_lens},
                                     {"k_new", &a.k_new},
                                     {"v_new", &a.v_new},
                                     {"alibi_slopes", &a.alibi_slopes},
                                     {"sinks", &a.sinks},
                                     {"rope_cos", &a.rope_cos},
                                     {"rope_sin", &a.rope_sin},
                                     {"q_scale", &a.q_scale.tensor},
                                     {"k_scale", &a.k_scale.tensor},
                                     {"v_scale", &a.v_scale.tensor}}) {
    visit(name, *tensor);
  }
  for (auto& given : a.variant) {
    if (auto* tensor = std::get_if<Tensor>(&given.value)) visit("variant", *tensor);
  }
}

}  // namespace kiln
