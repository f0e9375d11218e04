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

  /// A wide block is widened as soon as it lands, and no other is in flight meanwhile. So the L2
  /// cache fetches it a block ahead; but to find the parts of a row with scales takes longer than
  /// that would save.
  static constexpr bool prefetches =
      Memory::route == Route::convert && Memory::wide && !same<typename Config::KV::Value, float>;
  static constexpr int lead = prefetches ? 2 : 1;

 public:
  KILN_FN OwnKeys(const Params& p, int warp) : p_(p), warp_(warp) {}

  /// Of a tile that has blocks. They then come from last to first, each by `advance` and
  /// `look_past`.
  KILN_FN void start(const TileOf<Config>& tile) {
    tile_ = &tile;
    const int last = tile.blocks - 1;
    int listed[lead + 1];
    KILN_UNROLL
    for (int i = 0; i <= lead; ++i) listed[i] = read_list(last - i);
    const Key first = look_up(last, listed[0]);
    key_ = prefetches ? look_up(last - 1, listed[1]) : first;
    if constexpr (prefetches) next_ = place_of(first);
    listed_ = listed[lead];
  }

  KILN_FN void advance() { current_ = prefetches ? next_ : place_of(key_); }
  KILN_FN KvPlace place() const { return current_; }

  KILN_FN void look_past(int block, int kv_head) {
    if constexpr (prefetches) next_ = place_of(key_);
    key_ = look_up(block - lead, listed_);
    listed_ = read_list(block - lead - 1);
    if constexpr (prefetches) prefetch_key<Config>(p_, next_, kv_head, Memory::wide && p_.latent);
  }

 private:
  struct Key {
    int index = -1;  ///< -1 if it must not be read.
    PageEntry entry{};
  };

  KILN_FN int row() const { return warp_ * Memory::share + lane_index() % Memory::share; }
  KILN_FN int read_list(int block) const {
    return tile_->keys.read(tile_->slot_of(max(block, 0)) + row());
  }

  /// It has no early return, so that its reads of the tile are in flight together. Beside `wgmma`,
  /// each takes over a hundred cycles.
  KILN_FN Key look_up(int block, int listed) const {
    const int at = max(block, 0), index = tile_->keys.key_in(tile_->slot_of(at) + row(), listed);
    const bool exists = (block >= 0) & tile_->loadable(p_, at).has(row());
    Key key{exists && !tile_->in_gap(p_, index) ? index : -1};
    if constexpr (Memory::paged) {
      key.entry = Topology::entry_of(p_, tile_->sequence, max(key.index, 0));
    }
    return key;
  }

  KILN_FN KvPlace place_of(Key key) const {
    return key.index < 0 ? KvPlace{} : Topology::place(p_, tile_->sequence, key.index, key.entry);
  }

  const Params& p_;
  int warp_;
  const TileOf<Config>* tile_ = nullptr;
  KvPlace current_, next_;  ///< The second only if it `prefetches`.
  Key key_;                 ///< Of the block after those,
  int listed_ = 0;          ///< and of the one after that.
};

}  // namespace kiln::device::hopper
