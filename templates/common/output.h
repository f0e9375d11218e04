// The end of a row: sink, normalisation, LSE, and the store.
#pragma once

#include "common/params.h"
#include "common/softmax.h"
#include "topology/sequence.h"

namespace kiln::device {

/// The output of FP8 queries: `Params::out_is_fp16` chooses.
struct EitherHalf;

KILN_FN float sink_of(const Sinks& sinks, int head) {
  const i64 i = head * sinks.stride;
  if (sinks.type == Sinks::Type::fp32) return static_cast<const float*>(sinks.data)[i];
  const u16 bits = static_cast<const u16*>(sinks.data)[i];
  return sinks.type == Sinks::Type::fp16 ? widen(fp16{bits}) : widen(bf16{bits});
}

/// What a final result is multiplied by.
template <class Config>
KILN_FN float out_gain(const Params& p) {
  if constexpr (same<typename Config::Out, fp8>) return reciprocal(p.out_scale.at(0, 0));
  return 1;
}

/// Whether the launch stores each row's `row_max`, which then cannot be optimistic.
template <class Config>
KILN_FN bool stores_max(const Params& p) {
  return Config::Topology::pooled && p.pools.max_logits.data != nullptr;
}

template <class Config>
KILN_FN void store_max(const Params& p, const Sequence& sequence, Query query,
                       const Softmax<>& row) {
  if (!stores_max<Config>(p)) return;
  *sequence.row<float>(p.pools.max_logits, query) =
      row.row_sum == 0 ? minus_infinity() : row.row_max * ln_2;
}

/// Adds the head's sink, which has no value, to the denominator.
template <class Config>
KILN_FN Softmax<> with_sink(const Params& p, int head, Softmax<> row) {
  if constexpr (Config::sinks) row.absorb(from_logit(sink_of(p.sinks, head)));
  return row;
}

/// `row` is `with_sink`.
template <class Config>
KILN_FN void store_lse(const Params& p, const Sequence& sequence, Query query,
                       const Softmax<>& row) {
  if (p.lse.data == nullptr) return;
  float lse = to_lse(row);
  // For a sink that is past the range of `row.row_max`.
  if constexpr (Config::sinks) lse = max(lse, sink_of(p.sinks, query.head));
  *sequence.row<float>(p.lse, query) = lse;
}

/// Calls `use(p.out.data)`, with a pointer of its type.
template <class Config, class Use>
KILN_FN void with_output(const Params& p, Use use) {
  using Out = typename Config::Out;
  if constexpr (!same<Out, EitherHalf>) {
    use(static_cast<Out*>(p.out.data));
  } else if (p.out_is_fp16) {
    use(static_cast<fp16*>(p.out.data));
  } else {
    use(static_cast<bf16*>(p.out.data));
  }
}

/// Writes N elements of `p.out` from `offset`, which must be aligned for a pack of N.
template <class Config, int N>
KILN_FN void store_output(const Params& p, i64 offset, const float (&values)[N]) {
  with_output<Config>(p, [&](auto* out) { store_floats(out + offset, values); });
}

}  // namespace kiln::device
