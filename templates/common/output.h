// The end of a row: sink, normalisation, LSE, and the store.
#pragma once

#include "common/params.h"
#include "common/softmax.h"
#include "topology/sequence.h"

namespace kiln::device {

/// The output of FP8 queries: `Params::out_is_fp16` chooses.
struct EitherHalf;

/// Adds the head's sink, which has no value, to the denominator.
template <class Config>
KILN_FN Softmax<> with_sink(const Params& p, const Sequence& sequence, int head, Softmax<> row) {
  if constexpr (Config::sinks) row.absorb(from_logit(p.sinks.at(sequence.index, head)));
  return row;
}

/// `row` is `with_sink`.
template <class Config>
KILN_FN void store_lse(const Params& p, const Sequence& sequence, Query query,
                       const Softmax<>& row) {
  if (p.lse.data == nullptr) return;
  float lse = to_lse(row);
  // For a sink that is past the range of `row.row_max`.
  if constexpr (Config::sinks) lse = max(lse, p.sinks.at(sequence.index, query.head));
  *sequence.row<float>(p.lse, query) = lse;
}

/// Writes N elements of `p.out` from `offset`, which must be aligned for a pack of N.
template <class Config, int N>
KILN_FN void store_output(const Params& p, i64 offset, const float (&values)[N]) {
  using Out = typename Config::Out;
  if constexpr (!same<Out, EitherHalf>) {
    store_floats(static_cast<Out*>(p.out.data) + offset, values);
  } else if (p.out_is_fp16) {
    store_floats(static_cast<fp16*>(p.out.data) + offset, values);
  } else {
    store_floats(static_cast<bf16*>(p.out.data) + offset, values);
  }
}

}  // namespace kiln::device
