// Normalises and stores a warp's 16 rows. Warps do not wait for one another.
#pragma once

#include "common/output.h"
#include "kernels/hopper/shared.h"
#include "kernels/hopper/softmax.h"

namespace kiln::device::hopper {

template <class Config>
class Epilogue {
  using Staging = typename Shared<Config>::OutTile;
  static constexpr int columns = Shared<Config>::out_columns;

 public:
  /// Does all that it can without the sums, while their last product is still in flight.
  KILN_FN Epilogue(const Arguments& p, const TileOf<Config>& tile,
                   const RowSoftmax<Config>& softmax, int warp)
      : p_(p) {
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) {
      const Query query = softmax.query(r);
      const Softmax<> keys = softmax.total(r);
      const Softmax<> total = with_sink<Config>(p, tile.sequence, query.head, keys);
      factor_[r] =
          share_of(total, keys.row_max) * Config::KV::value_scale(p, tile.sequence, tile.head);
      if ((lane_index() & row_lanes) == 0 && tile.has(query))
        store_lse<Config>(p, tile.sequence, query, total);
    }
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Query query = tile.query(p, 16 * warp + 4 * i + lane_index() / 8);
      to_[i] = tile.sequence.template row<u16>(p.out, query) + lane_index() % 8 * 8;
      compute_now(to_[i]);
      exists_[i] = tile.has(query);
    }
  }

  /// A thread holds pairs of columns. Shared memory gathers them into whole cache lines.
  KILN_FN void store(const float (&out)[columns / 2], Staging& staging) const {
    const int lane = lane_index();
    KILN_UNROLL
    for (int first = 0; first < columns; first += Staging::dim) {
      KILN_UNROLL
      for (int column = 0; column < min(Staging::dim, columns - first); column += 16) {
        u32 pairs[4];
        KILN_UNROLL
        for (int i = 0; i < 4; ++i) {
          const float* x = out + (first + column) / 2 + 2 * i;
          pairs[i] = narrow_output(x[0] * factor_[i % 2], x[1] * factor_[i % 2]);
        }
        stmatrix(staging.at(lane % 16, column + lane / 16 * 8), pairs);
      }
      sync_warp();
      KILN_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int column = lane % 8 * 8;
        const auto line = *static_cast<const Chunk*>(staging.at(4 * i + lane / 8, column));
        if (exists_[i] && first + column < Config::v_head_dim) {
          *reinterpret_cast<Chunk*>(to_[i] + first) = line;
        }
      }
      sync_warp();
    }
  }

 private:
  KILN_FN u32 narrow_output(float low, float high) const {
    if constexpr (same<typename Config::Out, EitherHalf>) {
      return p_.out_is_fp16 ? narrow_pair<fp16>(low, high) : narrow_pair<bf16>(low, high);
    } else {
      return narrow_pair<typename Config::Out>(low, high);
    }
  }

  const Params& p_;
  float factor_[2];
  u16* to_[4];  ///< This lane stores 16 bytes of each line of every fourth row.
  bool exists_[4];
};

}  // namespace kiln::device::hopper
