// A query, which may lie in two tensors.
#pragma once

#include "common/stage_rows.h"
#include "schedule/pieces.h"

namespace kiln::device {

template <class Config>
class QueryRow {
  using Q = typename Config::Q;
  static constexpr int split = query_split(Config::head_dim, Config::v_head_dim);

 public:
  KILN_FN QueryRow(const Params& p, const Owner& owner)
      : head_(owner.sequence.row<const Q>(p.q, owner.query)), tail_(head_ + split) {
    if (split > 0 && p.q_tail.data != nullptr) {
      tail_ = owner.sequence.row<const Q>(p.q_tail, owner.query);
    }
  }

  /// Columns are adjacent up to the next multiple of 32.
  KILN_FN const Q* at(int column) const {
    return column < split ? head_ + column : tail_ + (column - split);
  }

  KILN_FN void prefetch() const {
    if constexpr (split > 0) prefetch_bytes<split * sizeof(Q)>(head_);
    prefetch_bytes<(Config::head_dim - split) * sizeof(Q)>(tail_);
  }

  /// As `RowWalk::copy`: the pass over a warp's `Rows` queries that starts at `first_row`.
  template <int Rows, int Depth, class Place>
  KILN_FN void copy(int first_row, Place place) const {
    if constexpr (split > 0) copy_part<Rows, split, Depth>(head_, first_row, place);
    copy_part<Rows, Config::head_dim - split, Depth>(
        tail_, first_row, [&](int row, int column) { return place(row, split + column); });
  }

  /// The rows of one pass.
  static constexpr int row_step = lanes / lanes_of_row<Q>(Config::head_dim);

 private:
  template <int Rows, int Dim, int Depth, class Place>
  KILN_FN static void copy_part(const Q* source, int first_row, Place place) {
    using Walk = RowWalk<Q, Rows, Dim, Depth, lanes_of_row<Q>(Config::head_dim)>;
    WalkOf<Config, Walk>(source, first_row).copy(place);
  }

  const Q *head_, *tail_;
};

}  // namespace kiln::device
