// The Hopper kernel's shared memory, and the way by which each operand gets there.
#pragma once

#include "kernels/hopper/precision.h"
#include "kernels/hopper/scheduler.h"
#include "kernels/hopper/swizzled_tile.h"

namespace kiln::device::hopper {

enum class Route : u8 {
  tma,      ///< Driven by one warp.
  gather,   ///< Row by row with `cp.async`, for rows too scattered for TMA.
  convert,  ///< Likewise, and then widened, where the KV format is not the operand.
};

/// Tiles that can be under way: with short ones, the loader is several ahead of the results.
inline constexpr int tile_stages = 4;

/// What a thread of a wide tile's first warpgroup hands to the same thread of the second.
template <int Keys>
struct Handover {
  Words weights[Keys / 16][warpgroup];
  Pack<float, 2> numbers[warpgroup];  ///< One for each of its rows.
};

template <class Config>
struct Shared {
  using T = typename Config::Q;
  using Tile = TileOf<Config>;

  static constexpr bool wide = Config::rows == wide_rows;
  static constexpr int groups = wide ? 2 : Config::rows / 64;  ///< Computing warpgroups.
  static constexpr int depth = 32 / sizeof(T);                 ///< Of one wgmma.
  static constexpr int out_columns = round_up(Config::v_head_dim, 16);
  static constexpr bool paged = Config::Topology::page_size != 0;

  static constexpr bool scattered =
      !Config::Keys::contiguous || ((paged || Config::Topology::pooled) && Config::page_rows == 0);
  static constexpr Route route = !Config::KV::template copies_to<T> ? Route::convert
                                 : scattered                        ? Route::gather
                                                                    : Route::tma;
  static constexpr int share = Config::keys / 4;  ///< Of a loading warp, unless by TMA.
  static constexpr int query_warps = route != Route::tma ? 4 : wide ? 2 : 1;

  /// Such values land in `raw`, and the last few loading warps transpose them into `v`.
  static constexpr bool transposes = Precision<T>::transposes_values;
  static constexpr int transposers = route == Route::tma ? 2 : 4;

  template <int Dim>
  using KeyTile = SwizzledTile<T, Config::keys, Dim,
                               copies_whole_rows(Config::Topology::page_size, Config::page_rows,
                                                 Dim, sizeof(T))>;
  using QTile = SwizzledTile<T, Config::rows, Config::head_dim>;
  using KTile = KeyTile<Config::head_dim>;
  using RawTile = KeyTile<Config::v_head_dim>;
  using VTile = Choose<transposes, SwizzledTile<T, out_columns, Config::keys>, RawTile>;
  using OutTile = SwizzledTile<u16, 16, 64>;

  /// What to add to a descriptor of `v` for the next wgmma's keys.
  KILN_FN static constexpr auto value_step(int step) {
    return transposes ? VTile::along_row(step) : VTile::down_column(step);
  }

  /// Starts q.k for 64 rows.
  KILN_FN static void start_scores(float (&scores)[Config::keys / 2], Descriptor q, Descriptor k) {
    leave_undefined(scores);
    mma_fence();
    mma<T, false>(scores, q, k);
    KILN_UNROLL
    for (int step = 1; step < ceil_div(Config::head_dim, depth); ++step) {
      mma<T, true>(scores, q + QTile::along_row(step), k + KTile::along_row(step));
    }
    mma_commit();
  }

  /// A wide tile has room for only two blocks. Its keys and values take turns in them, and latent
  /// ones are a single block.
  union Either {
    KTile k;
    VTile v;
  };

  QTile q[Config::q_stages];
  Choose<wide, Either, KTile> k[Config::stages];
  Choose<wide, char, VTile> v[Config::stages];
  Choose<wide, Handover<Config::keys>, OutTile[4 * groups]> out;  ///< One for each computing warp.
  Choose<transposes, RawTile, char> raw[raw_stages];

  Pipeline<tile_stages> tile_pipeline;
  Pipeline<Config::q_stages> q_pipeline;
  Pipeline<Config::stages> k_pipeline, v_pipeline;
  Pipeline<raw_stages> raw_pipeline;
  Pipeline<1> handover_pipeline;
  Barrier v_landed;       ///< For a block that the loader must clean before it is full.
  Barrier wants_tile[2];  ///< The loader is near the end of an even one, or an odd one.
  Tile tiles[tile_stages];
  Progress progress;

  KILN_FN KTile& keys(u32 stage) {
    if constexpr (wide)
      return k[stage].k;
    else
      return k[stage];
  }
  KILN_FN VTile& values(u32 stage) {
    if constexpr (wide)
      return k[stage].v;
    else
      return v[stage];
  }

  /// Each thread must release it: racecheck does not see that one lane can do so for its warp.
  KILN_FN const Tile& receive(const Cursor<tile_stages>& cursor) const {
    cursor.await_full();
    return tiles[cursor.stage()];
  }

  KILN_FN void init(u32 first_tile) {
    progress.start(first_tile);
    tile_pipeline.init(1, Config::threads);
    for (Barrier& each : wants_tile) each.init(1);
    q_pipeline.init(query_warps * lanes, Config::rows / 16);
    if constexpr (wide) handover_pipeline.init(warpgroup, warpgroup);
    constexpr int fillers = route == Route::tma ? 1 : warpgroup;
    k_pipeline.init(fillers, 4 * groups);
    v_pipeline.init(transposes ? transposers * lanes : fillers, 4 * groups);
    if constexpr (transposes) raw_pipeline.init(fillers, transposers);
    v_landed.init(1);
    fence_async();
  }
};

}  // namespace kiln::device::hopper
