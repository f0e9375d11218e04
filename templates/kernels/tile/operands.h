// The tile kernel's queries, keys and values in shared memory, and the copies that bring them.
#pragma once

#include "common/partial_rows.h"
#include "kernels/tile/code_tiles.h"
#include "kv/relay.h"

namespace kiln::device::tile {

/// FP8 keys and values, and with `Config::keeps_codes` those that have scales too, stay as they are
/// until the matrix unit loads them. It widens them to fp16, which takes the fewest instructions,
/// so the queries that meet them become fp16 too.
template <class Config>
struct Operands {
  using KV = typename Config::KV;
  /// Other values that no narrower type holds are rounded to that of the queries as they arrive.
  using Value =
      Choose<Config::keeps_codes, typename KV::Element,
             Choose<same<typename KV::Value, float>, typename Config::Q, typename KV::Value>>;
  static constexpr bool widens = sizeof(Value) == 1;
  using T = Choose<widens, fp16, Value>;
  static constexpr bool in_order = !widens;  ///< Else see `dim_of`.

  /// A row with one scale is multiplied without it, and its score or weight is scaled instead.
  static constexpr bool scales_late = Config::keeps_codes && !same<Value, fp4>;
  /// What a 1 in an operand of keys or values stands for.
  static constexpr float unit = [] {
    if constexpr (same<Value, fp4>) return Matrix<T>::fp4_unit;
    return 1.0F;
  }();

  using Results = PartialRows<Config, Config::key_warps, result_padding>;

  template <int Dim>
  using KeyTile = Choose<Config::keeps_codes, CodeTile<Value, Config::keys, Dim>,
                         RowTile<Value, Config::keys, Dim>>;
  using KTile = KeyTile<Config::head_dim>;
  using VTile = KeyTile<value_tile_dim(Config::head_dim, Config::v_head_dim)>;
  struct Block {
    KTile k;
    VTile v;
  };
  union Stage {
    Block block;
    u8 room[Config::streams && Config::key_warps > 1 ? sizeof(Results) : 1];
  };

  RowTile<T, Config::rows, Config::head_dim> q[Config::streams ? 2 : 1];
  Stage stages[Config::stages];
  float q_unit[Config::rows];  ///< If `widens`: what a 1 in that row's scores stands for.
  union {
    Work<Config>
        work;      ///< Of a prefill, whose main loop has no registers for what it seldom reads.
    Split report;  ///< Of a stream, which may know it before it can write to the workspace.
  };

  /// The dim that a column of `q`, or of the product with `v`, stands for.
  KILN_FN static int dim_of(int column) {
    if constexpr (same<Value, fp4>) return column / 32 * 32 + Matrix<T>::fp4_order(column % 32);
    return widens ? column / 16 * 16 + Matrix<T>::fp8_order(column % 16) : column;
  }
};

/// Of a block.
enum class Half : u8 { keys, values, both };

/// One thread's part in filling the operands. Each block, and each tile of queries, is a group of
/// copies. With `Config::streams` the copies run on from one work into the next, so that memory
/// stays busy while results are stored.
///
/// Latent values are read from their keys' tile, so each stage then holds two blocks.
template <class Config>
class Feed {
  using Memory = Operands<Config>;
  using Q = typename Config::Q;
  static constexpr int warps = Config::threads / lanes;
  static constexpr bool may_share = may_be_latent(Config::head_dim, Config::v_head_dim);
  static_assert(!may_share || !Config::streams);
  /// Rows are operands as they are stored.
  static constexpr bool copies =
      !Config::keeps_codes && Config::KV::template copies_to<typename Memory::Value>;

 public:
  /// A warp that has keys of its own brings them itself, and need not keep pace with the others.
  static constexpr bool alone = Config::key_warps == warps;
  /// With one stage, a block's values arrive while its keys are multiplied, and the next keys while
  /// those values are.
  static constexpr bool alternates =
      Config::stages == 1 && Config::key_warps == 1 && copies && !may_share;

  KILN_FN Feed(const Params& p, void* shared) : p_(p), memory_(*static_cast<Memory*>(shared)) {}

  /// A stream has no gaps, so a work with no keys gets one block, of zeros.
  KILN_FN static int blocks_of(const Work<Config>& work) {
    return max(work.blocks(Config::keys), Config::streams ? 1 : 0);
  }

  /// The same work. Valid after `start`.
  KILN_FN const Work<Config>& recall(const Work<Config>& work) const {
    return Config::phase == Phase::prefill ? memory_.work : work;
  }

  KILN_FN Split& report() const { return memory_.report; }
  KILN_FN auto& queries() const { return memory_.q[q_stage_]; }
  KILN_FN float query_unit(int row) const { return Memory::widens ? memory_.q_unit[row] : 1; }
  KILN_FN typename Memory::KTile& keys(int index) const {
    if constexpr (may_share) {
      if (latent()) return index % 2 == 0 ? block(index / 2).k : block(index / 2).v;
    }
    return block(index).k;
  }
  KILN_FN typename Memory::VTile& values(int index) const {
    if constexpr (may_share) {
      if (latent()) return keys(index);
    }
    return block(index).v;
  }

  /// Blocks in flight.
  KILN_FN int ahead() const {
    return latent() ? ahead_of(2 * Config::stages) : ahead_of(Config::stages);
  }
  /// With room to spare, one barrier says both that a block has landed and that the one before it
  /// is free.
  KILN_FN bool has_spare() const { return !alone && (Config::stages > 1 || latent()); }

  /// Until all but `ahead() - Landed` groups have landed.
  template <int Landed>
  KILN_FN void await() const {
    if constexpr (may_share) {
      if (latent()) return await_copies<ahead_of(2 * Config::stages) - Landed>();
    }
    await_copies<ahead_of(Config::stages) - Landed>();
  }

  /// Free once every warp is past the last block.
  KILN_FN auto& results(const Work<Config>& work) const {
    void* room = &memory_;
    if constexpr (Config::streams) room = &block(blocks_of(work) - 1);
    return *static_cast<typename Memory::Results*>(room);
  }

  KILN_FN bool begun() const { return begun_; }

  /// Starts to find the first work's first block. A stream calls it as soon as it can.
  KILN_FN void look_up(const Work<Config>& work) { entry_ = work.look_up(p_, own_slot(work, 0)); }

  /// Then has the L2 cache fetch that block. More requests would delay the copies that follow.
  KILN_FN void prefetch(const Work<Config>& work) const {
    const KvPlace place = work.place(p_, work.keys.slots.begin + own_row<Config::keys>(), entry_);
    if (!place.exists) return;
    const auto halves = [&](const Store& store, int dim) {
      const auto row = work.kv_row(p_, store, place);
      prefetch_line(Config::KV::address(row, 0));
      prefetch_line(Config::KV::address(row, dim / 16 * 8));
    };
    halves(p_.k, Config::head_dim);
    halves(p_.v, Config::v_head_dim);
  }

  /// Returns when the queries are ready for all, with blocks in flight. A `next` with no rows
  /// stands for none.
  KILN_FN void start(const Work<Config>& work, const Work<Config>& next) {
    if (Config::phase == Phase::prefill && thread_index() == 0) memory_.work = work;
    if (!begun_) {
      if constexpr (!Config::streams) look_up(work);
      load_queries(work, q_stage_);
    } else if (blocks_of(work) == 1) {
      // `next` was unknown when that block was loaded.
      entry_ = next.look_up(p_, own_slot(next, 0));
    }
    KILN_NO_UNROLL
    for (int index = begun_ ? 1 : 0; index < ahead(); ++index) {
      load_block<alternates ? Half::keys : Half::both>(work, next, index);
    }
    await<0>();
    if constexpr (Memory::widens) convert_queries();
    sync_block();
  }

  /// Starts to fill the stage of a block, if there is such a block, and closes a group.
  ///
  /// Loads return in order, so a page that is looked up behind the copies of one block arrives only
  /// after them. Its entry is therefore read a block ahead, in front of those copies.
  template <Half Wanted = Half::both>
  KILN_FN void load_block(const Work<Config>& work, const Work<Config>& next, int index) {
    const int left = blocks_of(work) - index;
    const bool crosses = Config::streams && left == 0 && next.rows > 0;
    if (crosses) load_queries(next, q_stage_ ^ 1);
    if (left > 0 || crosses) {
      const Work<Config> from = crosses ? next : work;
      const u32 slot = own_slot(from, crosses ? 0 : index);
      const KvPlace place = from.place(p_, slot, entry_);
      if constexpr (Wanted != Half::keys) {
        entry_ = Config::streams && left == 1 ? next.look_up(p_, own_slot(next, 0))
                                              : from.look_up(p_, slot + Config::keys);
      }
      const int count = place.exists ? int(from.keys.slots.end - slot) : 0;
      if constexpr (Wanted != Half::values) {
        load_rows<Config::head_dim>(from.kv_row(p_, p_.k, place), p_.k, count, keys(index));
      }
      if (Wanted != Half::keys && !latent()) {
        load_rows<Config::v_head_dim>(from.kv_row(p_, p_.v, place), p_.v, count, block(index).v);
      }
      // Rows that are widened have landed by now, and would leave memory idle.
      if (!Config::keeps_codes && !copies && left > 1) {
        const KvPlace ahead = from.place(p_, slot + Config::keys, entry_);
        prefetch_key<Config>(p_, ahead, from.kv_head, latent());
      }
    }
    commit_copies();
  }

  KILN_FN void finish(const Work<Config>& work) {
    if constexpr (Config::streams) {
      first_stage_ = u32(first_stage_ + blocks_of(work)) % Config::stages;
      q_stage_ ^= 1;
      begun_ = true;
    }
  }

 private:
  // A block's rows are brought in equal shares, each by a team of threads. Where they lie at equal
  // steps, `in_runs`, a team looks up only its first. Otherwise each lane looks up one.
  static constexpr int page_size = Config::Topology::page_size;
  static constexpr bool ranged = copies && !Config::Keys::listed && !Config::Keys::irregular;
  static constexpr bool one_run = ranged && (page_size == 0 || page_size == whole_sequence);
  static constexpr int team = one_run && !alone ? Config::threads : lanes;
  static constexpr int share = Config::keys / (Config::threads / team);
  /// A prefill with no window starts at whole blocks or pages.
  static constexpr bool in_runs =
      one_run || (ranged && page_size % share == 0 && Config::phase == Phase::prefill &&
                  Config::mask != Mask::window);

  KILN_FN static int first_of_share() { return team == lanes ? warp_index() * share : 0; }

  static constexpr int ahead_of(int room) { return alone ? room : max(room - 1, 1); }

  KILN_FN bool latent() const { return may_share && p_.latent; }
  KILN_FN auto& block(int index) const {
    return memory_.stages[u32(first_stage_ + index) % Config::stages].block;
  }

  KILN_FN static u32 own_slot(const Work<Config>& work, int index) {
    return u32(work.keys.slots.begin) + index * Config::keys +
           (in_runs ? first_of_share() : own_row<Config::keys>());
  }

  /// Each warp brings an equal run of a tile's rows, and each lane finds one of those.
  template <int Rows>
  KILN_FN static int own_row() {
    static_assert(Rows % warps == 0);
    constexpr int each = Rows / warps;
    const int lane = lanes % each == 0 ? lane_index() % each : min(lane_index(), each - 1);
    return warp_index() * each + lane;
  }

  /// `source` is the row of `own_slot`, from which on the work has `count` more.
  template <int Dim, class Tile>
  KILN_FN static void load_rows(const typename Config::KV::Row& source, const Store& store,
                                int count, Tile& to) {
    using Value = typename Memory::Value;
    if constexpr (Config::keeps_codes) {
      to.template fill<share>(source, first_of_share());
    } else {
      const auto place = [&](int row, int column) { return to.at(first_of_share() + row, column); };
      if constexpr (in_runs) {
        copy_rows<WalkOf<Config, RunWalk<Value, share, Dim, team>>>(
            RowRun<Value>{source, store.row, count}, place);
      } else if constexpr (copies) {
        copy_rows<WalkOf<Config, RowWalk<Value, share, Dim>>>(source, place);
      } else {
        using Part = Relay<typename Config::KV, Value, share, Dim>;
        Part::copy(source, place);
        const auto scales = Part::read_scales(source);
        commit_copies();
        await_copies<0>();
        Part::widen(scales, place);
      }
    }
  }

  /// Where an element lies as it arrives. FP8 takes up the first half of its row.
  KILN_FN Q* arrival(int stage, int row, int dim) const {
    constexpr int each = 2 / sizeof(Q);
    return reinterpret_cast<Q*>(memory_.q[stage].at(row, u32(dim) / each)) + u32(dim) % each;
  }

  KILN_FN void load_queries(const Work<Config>& work, int stage) {
    constexpr int each = Config::rows / warps;
    const QueryRow<Config> own = work.q_row(p_, own_row<Config::rows>());
    KILN_UNROLL
    for (int first = 0; first < each; first += QueryRow<Config>::row_step) {
      own.template copy<each, 16>(
          first, [&](int row, int dim) { return arrival(stage, warp_index() * each + row, dim); });
    }
    commit_copies();
  }

  /// A power of two brings each row into the range of fp16, which then holds bf16 values exactly.
  KILN_FN void convert_queries() {
    constexpr int width = round_up(Config::head_dim, 16), columns = ceil_div(width, lanes);
    sync_warp();
#pragma unroll 4
    for (int i = 0; i < Config::rows / warps; ++i) {
      const int row = warp_index() * (Config::rows / warps) + i;
      float x[columns], peak = 0x1p-100F;
      KILN_UNROLL
      for (int c = 0; c < columns; ++c) {
        const int dim = Memory::dim_of(c * lanes + lane_index());
        x[c] = dim < Config::head_dim ? widen(*arrival(q_stage_, row, dim)) : 0;
        peak = fmax(peak, abs(x[c]));
      }
      const int excess = int(bit_cast<u32>(max_across(peak)) >> 23) - 127 - 14;
      sync_warp();
      if (lane_index() == 0) memory_.q_unit[row] = soft::power_of_two(excess) * Memory::unit;
      KILN_UNROLL
      for (int c = 0; c < columns; ++c) {
        const int column = c * lanes + lane_index();
        if (column >= width) continue;
        *queries().at(row, column) = narrow<fp16>(x[c] * soft::power_of_two(-excess));
      }
    }
  }

  const Params& p_;
  Memory& memory_;
  PageEntry entry_{};  ///< Of this lane's key in the next block to load.
  int first_stage_ = 0, q_stage_ = 0;
  bool begun_ = false;  ///< The work before has asked for this one's queries and first block.
};

}  // namespace kiln::device::tile
