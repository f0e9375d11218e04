// A loading warp's part in the blocks of a quantised cache, which it widens in their stages.
#pragma once

#include "kernels/hopper/own_keys.h"
#include "kv/relay.h"

namespace kiln::device::hopper {

template <class Config>
class Converter {
  using Memory = Shared<Config>;
  using KV = typename Config::KV;
  using Row = typename KV::Row;
  template <class Tile>
  using Part = Relay<KV, typename Config::Q, Memory::share, Tile::dim>;

 public:
  KILN_FN Converter(const Params& p, Memory& shared, OwnKeys<Config>& own_keys, int warp,
                    int kv_head)
      : p_(p), shared_(shared), own_keys_(own_keys), warp_(warp), kv_head_(kv_head) {}

  /// Of at least one block. Its values are on their way while its keys are widened, and the next
  /// block's keys while those values are.
  KILN_FN void run(int blocks, Cursor<Config::stages>& k, Cursor<Config::stages>& v)
    requires(!Memory::wide)
  {
    own_keys_.advance();
    Row keys = copy(shared_.keys(k.stage()), k, p_.k);
    KILN_NO_UNROLL
    for (int block = blocks - 1; block >= 0; --block) {
      const auto key_scales = Part<typename Memory::KTile>::read_scales(keys);
      const Row values = copy(shared_.values(v.stage()), v, p_.v);
      own_keys_.look_past(block, kv_head_);
      widen<1>(shared_.keys(k.stage()), k, key_scales);

      const auto value_scales = Part<typename Memory::VTile>::read_scales(values);
      own_keys_.advance();
      if (block > 0) {
        keys = copy(shared_.keys(k.stage()), k, p_.k);
      } else {
        commit_copies();
      }
      widen<1>(shared_.values(v.stage()), v, value_scales);
    }
  }

  /// Keys and values take turns in the stages of `k`. With as few as two, the next is not free
  /// before this one must be widened.
  KILN_FN void run(int blocks, Cursor<Config::stages>& k, Cursor<Config::stages>& /*v*/)
    requires Memory::wide
  {
    const auto start = [&]<class Tile>(Tile& to, const Store& store) {
      return Part<Tile>::read_scales(copy(to, k, store));
    };
    KILN_NO_UNROLL
    for (int block = blocks - 1; block >= 0; --block) {
      own_keys_.advance();
      auto& keys = shared_.keys(k.stage());
      const auto key_scales = start(keys, p_.k);
      own_keys_.look_past(block, kv_head_);
      widen<0>(keys, k, key_scales);
      if (p_.latent) continue;
      auto& values = shared_.values(k.stage());
      widen<0>(values, k, start(values, p_.v));
    }
  }

 private:
  template <class Tile>
  KILN_FN auto place_in(Tile& to) const {
    return [&](int row, int column) { return to.at(warp_ * Memory::share + row, column); };
  }

  /// Starts a group of copies of the current block's keys or values. Returns this lane's row.
  template <class Tile>
  KILN_FN Row copy(Tile& to, const Cursor<Config::stages>& cursor, const Store& store) const {
    const Row own = row_at<KV>(p_, store, own_keys_.place(), kv_head_);
    cursor.await_free();
    Part<Tile>::copy(own, place_in(to));
    commit_copies();
    return own;
  }

  /// Fills the stage. So many `Later` groups of copies may stay in flight.
  template <int Later, class Tile>
  KILN_FN void widen(Tile& to, Cursor<Config::stages>& cursor,
                     const typename Part<Tile>::Scales& scales) const {
    await_copies<Later>();
    Part<Tile>::widen(scales, place_in(to));
    cursor.full().arrive();
    cursor.advance();
  }

  const Params& p_;
  Memory& shared_;
  OwnKeys<Config>& own_keys_;
  int warp_, kv_head_;
};

}  // namespace kiln::device::hopper
