// What a kernel knows of a user's variant. For each `has_x` that is true, `Config::Variant` has:
//
//   float score_of(values, query, head, key, score)   common/score.h applies these two,
//   bool mask_of(values, query, head, key)
//   first_key_of(values, query).key                   and common/mask.h these, which are i64
//   last_key_of(values, query).key
#pragma once

#include "topology/sequence.h"

namespace kiln::device {

struct NoVariant {
  static constexpr bool has_score = false, has_mask = false;
  static constexpr bool has_first_key = false, has_last_key = false;
};

/// A query, in the names that a variant's text uses.
struct QueryPlace {
  int b, q_idx, q_pos, q_len, kv_len, q_start, kv_start;
};

KILN_FN QueryPlace place_of(const Sequence& s, int token) {
  return {s.index,   clamp(token, 0, s.q_len - 1), s.position(token), s.q_len, s.kv_len, s.q_start,
          s.kv_start};
}

}  // namespace kiln::device
