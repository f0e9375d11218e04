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
  /// `stmatrix` moves 16 bits, so an FP8 result is staged as fp16.
  static constexpr bool quantises = same<typename Config::Out, fp8>;
  using Stored = Choose<quantises, fp8, u16>;

 public:
  /// Does all that it can without the sums, while their last product is still in flight.
  KILN_FN Epilogue(const Arguments& p, const TileOf<Config>& tile,
                   const RowSoftmax<Config>& softmax, int warp)
      : p_(p), partial_(uniform(tile.to.is_partial()) != 0) {
    KILN_UNROLL
    for (int r = 0; r < 2; ++r) {
      const Query query = tile.query(softmax.row(r));
      const bool leads = (lane_index() & row_lanes) == 0 && tile.has(softmax.row(r));
      const Softmax<> keys = softmax.total(r);
      Softmax<> total = keys;
      if (partial_) {
        const i64 slot = tile.to.slot(p, query);
        if (leads) p.partials.lse[slot] = to_lse(keys);
        to_[r] = p.partials.out + slot * Config::v_head_dim + lane_index() % 4 * 2;
        exists_[r] = tile.has(softmax.row(r));
      } else {
        if (leads) store_max<Config>(p, tile.sequence, query, keys);
        total = with_sink<Config>(p, query.head, keys);
        if (leads) store_lse<Config>(p, tile.sequence, query, total);
      }
      factor_[r] =
          share_of(total, keys.row_max) * Config::KV::value_scale(p, tile.sequence, tile.head);
      if (!partial_) factor_[r] *= out_gain<Config>(p);
    }
    if (partial_) return;
    KILN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = 16 * warp + 4 * i + lane_index() / 8;
      to_[i] = tile.sequence.template row<Stored>(p.out, tile.query(row)) + lane_index() % 8 * 8;
      compute_now(to_[i]);
      exists_[i] = tile.has(row);
    }
  }

  KILN_FN void store(const float (&out)[columns / 2], Staging& staging) const {
    partial_ ? store_partial(out) : store_final(out, staging);
  }

 private:
  /// The four lanes of a row fill a sector at a time.
  KILN_FN void store_partial(const float (&out)[columns / 2]) const {
    KILN_UNROLL
    for (int i = 0; i < Config::v_head_dim / 2; i += 2) {
      const int r = row_of(i);
      if (!exists_[r]) continue;
      store_floats(static_cast<float*>(to_[r]) + column_of(i),
                   {out[i] * factor_[r], out[i + 1] * factor_[r]});
    }
  }

  /// A thread holds pairs of columns. Shared memory gathers them into whole cache lines.
  KILN_FN void store_final(const float (&out)[columns / 2], Staging& staging) const {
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
          store_line(static_cast<Stored*>(to_[i]) + first, line);
        }
      }
      sync_warp();
    }
  }

  KILN_FN static void store_line(Stored* to, const Chunk& line) {
    if constexpr (quantises) {
      const auto x = bit_cast<Pack<fp16, 8>>(line);
      const auto quad = [&](int i) {
        return narrow_quad(widen(x.at[i]), widen(x.at[i + 1]), widen(x.at[i + 2]),
                           widen(x.at[i + 3]));
      };
      *reinterpret_cast<Pack<u32, 2>*>(to) = {quad(0), quad(4)};
    } else {
      *reinterpret_cast<Chunk*>(to) = line;
    }
  }

  KILN_FN u32 narrow_output(float low, float high) const {
    if constexpr (same<typename Config::Out, EitherHalf>) {
      return p_.out_is_fp16 ? narrow_pair<fp16>(low, high) : narrow_pair<bf16>(low, high);
    } else {
      return narrow_pair<Choose<quantises, fp16, typename Config::Out>>(low, high);
    }
  }

  const Params& p_;
  bool partial_;
  float factor_[2];
  /// This lane stores 8 columns of each line of every fourth row; or, if partial, its own two rows.
  void* to_[4] = {};
  bool exists_[4] = {};
};

}  // namespace kiln::device::hopper
