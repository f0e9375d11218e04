#pragma once

#include "common/output.h"
#include "schedule/pieces.h"

namespace kiln::device {

/// Stores one row of a piece: to the output, or as a partial result for the merge.
template <class Config>
class RowWriter {
 public:
  /// `total` covers all of the piece's keys. Exactly one thread of the row passes `leader`.
  KILN_FN RowWriter(const Params& p, const Sequence& sequence, Query query, Destination to,
                    Softmax<> total, bool leader)
      : p_(p), partial_(to.is_partial()) {
    const float row_max = total.row_max;
    if (partial_) {
      const i64 slot = to.slot(p, query);
      offset_ = slot * Config::v_head_dim;
      if (leader) p.partials.lse[slot] = to_lse(total);
    } else {
      if (leader) store_max<Config>(p, sequence, query, total);
      total = with_sink<Config>(p, query.head, total);
      offset_ = sequence.offset(p.out, query);
      if (leader) store_lse<Config>(p, sequence, query, total);
    }
    factor_ = share_of(total, row_max) * Config::KV::value_scale(p, sequence, query.head);
    if (!partial_) factor_ *= out_gain<Config>(p);
  }

  /// Calls `write(row, factor)`, which stores sums times that. They are of values weighed against
  /// `total.row_max`.
  template <class Write>
  KILN_FN void with_row(Write write) const {
    if (partial_) return write(p_.partials.out + offset_, factor_);
    with_output<Config>(p_, [&](auto* out) { write(out + offset_, factor_); });
  }

  /// Calls `write(store)`, which calls `store(column, sums...)`. More than one need aligned rows.
  template <class Write>
  KILN_FN void with_store(Write write) const {
    with_row([&](auto* row, float factor) {
      write([&](int column, auto... sums) { store_floats(row + column, {sums * factor...}); });
    });
  }

 private:
  const Params& p_;
  bool partial_;
  i64 offset_;
  float factor_;
};

}  // namespace kiln::device
