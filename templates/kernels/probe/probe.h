// Runs a variant's texts on the CPU, apart from any attention kernel, for the float64 reference.
#pragma once

#include "common/math.h"
#include "common/variant_hooks.h"
#include "kernels/probe/arguments.h"

namespace kiln::device {

template <class Variant>
struct Probe {
  using Arguments = ProbeArguments;

  KILN_FN static void run(const Arguments& a, GridIndex /*block*/, void* /*shared*/) {
    const QueryPlace query =
        place_of({a.sequence, a.q_start, a.q_len, a.kv_start, a.kv_len}, a.token);
    if (a.bounds != nullptr) {
      if constexpr (Variant::has_first_key)
        a.bounds[0] = Variant::first_key_of(a.values, query).key;
      if constexpr (Variant::has_last_key) a.bounds[1] = Variant::last_key_of(a.values, query).key;
    }
    for (int i = 0; i < a.keys; ++i) {
      double& score = a.scores[i];
      if constexpr (Variant::has_score) {
        score = Variant::score_of(a.values, query, a.head, a.first_key + i, float(score));
        if (score < -2e38) score = minus_infinity();
      }
      if constexpr (Variant::has_mask) {
        if (!Variant::mask_of(a.values, query, a.head, a.first_key + i)) score = minus_infinity();
      }
    }
  }
};

}  // namespace kiln::device
