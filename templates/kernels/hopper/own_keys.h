// Where a loading lane's keys lie, if TMA does not bring them.
#pragma once

#include "kernels/hopper/shared.h"

namespace kiln::device::hopper {

/// Each warp brings a quarter of a block, and each lane finds one of those rows. That takes up to
/// three loads: the list's entry, the table's, and the row. Loads return in order, so none of them
/// is waited for in the step that starts it.
template <class Config>
class OwnKeys {
  using Memory = Shared<Config>;
  using Topology = typename Config::Topology;

  /// Rows that pass through registers would each wait for memory, so the L2 cache fetches them a
  /// block ahead.
  static constexpr bool prefetches = Memory::route == Route::convert;
  static constexpr int lead = prefetches ? 2 : 1;

 public:
  KILN_FN OwnKeys(const Params& p, int warp) : p_(p), warp_(warp) {}

  /// Blocks then come from last to first, each by `advance` and `look_past`.
  KILN_FN void start(const TileOf<Config>& tile) {
    tile_ = &tile;
    const int last = tile.blocks - 1;
    int listed[lead + 1];
    KILN_UNROLL
    for (int i = 0; i <= lead; ++i) listed[i] = read_list(last - i);
    KILN_UNROLL
    for (int i = 0; i < lead; ++i) ahead_[i] = look_up(last - i, listed[i]);
    listed_ = listed[lead];
  }

  KILN_FN void advance() { current_ = ahead_[0]; }
  KILN_FN KvPlace place() const { return place_of(current_); }

  KILN_FN void look_past(int block, int kv_head) {
    ahead_[0] = ahead_[lead - 1];
    ahead_[lead - 1] = look_up(block - lead, listed_);
    listed_ = read_list(block - lead - 1);
    if constexpr (prefetches) {
      prefetch_key<Config>(p_, place_of(ahead_[0]), kv_head, Memory::wide && p_.latent);
    }
  }

 private:
  struct Key {
    int index = -1;  ///< -1 if it must not be read.
    PageEntry entry{};
  };

  KILN_FN int row() const { return warp_ * Memory::share + lane_index() % Memory::share; }
  KILN_FN int read_list(int block) const {
    return block < 0 ? -1 : tile_->keys.read(tile_->slot_of(block) + row());
  }

  KILN_FN Key look_up(int block, int listed) const {
    if (block < 0 || !tile_->loadable(p_, block).has(row())) return {};
    Key key{tile_->keys.key_in(tile_->slot_of(block) + row(), listed)};
    if (tile_->in_gap(p_, key.index)) return {};
    if constexpr (Memory::paged) key.entry = Topology::entry_of(p_, tile_->sequence, key.index);
    return key;
  }

  KILN_FN KvPlace place_of(Key key) const {
    return key.index < 0 ? KvPlace{} : Topology::place(p_, tile_->sequence, key.index, key.entry);
  }

  const Params& p_;
  int warp_;
  const TileOf<Config>* tile_ = nullptr;
  Key current_, ahead_[lead];
  int listed_ = 0;  ///< Of the block after those.
};

}  // namespace kiln::device::hopper
