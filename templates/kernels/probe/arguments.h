#pragma once

#include "common/params.h"

namespace kiln::device {

/// One query of a sequence, and where to put what a variant's texts say of it.
struct ProbeArguments {
  GridMap grid;
  VariantValues values;
  int sequence, q_start, q_len, kv_start, kv_len, token;
  i64* bounds;  ///< If not null, gets the first and the last key that the texts give.
  int head, first_key, keys;
  double* scores;  ///< Of those keys. A hidden one becomes -inf.
};

}  // namespace kiln::device
