// What one block of the warp, tile and CPU kernels computes.
//
// The queries of a KV head are packed into rows, `token * group + head in group`, so that the heads
// of a group share one read of K and V. Prefill and decode differ only in how blocks find their
// rows and keys, and in where results go.
#pragma once

#include "common/padding.h"
#include "common/query_row.h"
#include "kv/plain.h"
#include "schedule/lists.h"
#include "schedule/row_writer.h"
#include "schedule/stream_k.h"

namespace kiln::device {

/// What a binary serves. `either` leaves it to each launch.
enum class Phase : u8 { prefill, decode, either };

template <class Config>
struct Work {
  using Topology = typename Config::Topology;
  using Keys = typename Config::Keys;
  using KV = typename Config::KV;

  Sequence sequence;
  int kv_head;
  int first_token, first_in_group;  ///< Of row 0.
  int rows;
  Keys keys;
  Destination to;
  bool shared;         ///< As its run.
  int first_head = 0;  ///< Listed keys: of the heads that share the list, which stand for a group.

  /// Rows past the last repeat it, so that padding lanes need no branch until the store.
  KILN_FN Query query(const Params& p, int row) const {
    const u32 packed = u32(first_in_group) + min(row, rows - 1);
    const Divisor& by = Keys::listed ? p.lists.by_heads : p.by_group;
    return {first_token + int(by.quotient(packed)),
            (Keys::listed ? first_head : kv_head * p.group) + int(by.remainder(packed))};
  }

  KILN_FN Owner owner(const Params& p, int row) const {
    return owner_of<Topology>(p, sequence, shared, query(p, row));
  }

  KILN_FN Queries queries(const Params& p) const {
    return {sequence, first_token, query(p, rows - 1).token};
  }
  KILN_FN Queries queries(const Params& p, int row, int count) const {
    return {sequence, query(p, row).token, query(p, row + count - 1).token};
  }

  // The slots go by in blocks of `size`.
  KILN_FN int blocks(int size) const { return ceil_div(keys.slots.size(), size); }
  KILN_FN int first_slot(int block, int size) const { return keys.slots.begin + block * size; }

  // As `Keys` has them, within this work's slots. Those of `count` rows are run by whole warps.
  /// Only a work that can end inside a block of keys, and before its rows' last key, is `split`.
  KILN_FN KeyRange visible(const Params& p, int row, bool split = true) const {
    const KeyRange seen = keys.visible(p, sequence, query(p, row).token);
    return split ? keys.clip(seen) : seen;
  }
  KILN_FN KeyRange needed_by(const Params& p, int row, int count) const {
    return keys.needed_by(p, queries(p, row, count)).within(keys.slots);
  }
  KILN_FN KeyRange unmasked(const Params& p, int row, int count) const {
    return keys.clip(keys.unmasked(p, queries(p, row, count)));
  }

  KILN_FN QueryRow<Config> q_row(const Params& p, int row) const { return {p, owner(p, row)}; }

  KILN_FN RowWriter<Config> writer(const Params& p, int row, Softmax<> total, bool leader) const {
    return {p, sequence, query(p, row), to, total, leader};
  }

  /// The first half of `place`, for a kernel that starts it early.
  KILN_FN PageEntry look_up(const Params& p, u32 slot) const {
    if constexpr (Topology::page_size == 0) {
      return {};
    } else {
      if (keys.slots.size() == 0) return {};
      const int key = key_in(min(slot, u32(keys.slots.end - 1)));
      return Topology::entry_of(p, sequence, Keys::listed ? min(key, sequence.kv_len - 1) : key);
    }
  }

  /// None if it must not be read. Such a key and its value count as zeros.
  KILN_FN KvPlace place(const Params& p, u32 slot, PageEntry entry) const {
    if (slot >= u32(keys.slots.end)) return {};
    const int key = key_in(slot);
    return keys.in_gap(p, queries(p), key) ? KvPlace{} : Topology::place(p, sequence, key, entry);
  }
  KILN_FN KvPlace place(const Params& p, u32 slot) const {
    return place(p, slot, look_up(p, slot));
  }

  KILN_FN typename KV::Row kv_row(const Params& p, const Store& store, KvPlace place) const {
    return row_at<KV>(p, store, place, kv_head);
  }

  KILN_FN int key_in(u32 slot) const { return keys.key_in(slot); }
};

/// Whether this thread of a decode must tell the merge how its share was cut.
KILN_FN bool reports_to_merge(const Params& p, GridIndex block) {
  return block.x == 0 && thread_index() == 0 && p.decode.to_merge != nullptr;
}

/// For keys that are a range. It writes nothing but `report`, and that if it `reports_to_merge`.
///
///   prefill   x: KV head                      y: piece
///   decode    x: KV head, row tile, split     y: sequence, or share of the batch
template <class Config>
class RangeQueue {
 public:
  KILN_FN RangeQueue(const Params& p, GridIndex block, Split* report = nullptr) : p_(p) {
    if (decodes()) {
      start_decode(block, report);
    } else {
      start_prefill(block);
    }
  }

  KILN_FN bool pop(Work<Config>& work) {
    while (row_ >= end_) {
      if (!decodes() || !parts_.next(p_, part_)) return false;
      row_ = i64(row_tile_) * Config::rows;
      end_ = i64(part_.sequence.q_len) * p_.group;
    }
    const auto [token, in_group] = p_.by_group.divide(row_);
    work = {.sequence = part_.sequence,
            .kv_head = kv_head_,
            .first_token = int(token),
            .first_in_group = int(in_group),
            .rows = int(min<i64>(end_ - row_, Config::rows)),
            .keys = {},
            .to = part_.to,
            .shared = shared_};
    work.keys = Config::Keys::of(p_, work.queries(p_)).within(part_.keys);
    if (decodes()) {
      row_ += i64(p_.decode.row_tiles) * Config::rows;
    } else {
      work.keys =
          work.keys.within(part_of(work.keys.slots, cut_.part, cut_.parts, key_granule<Config>));
      row_ = end_;
    }
    return true;
  }

 private:
  using Topology = typename Config::Topology;

  KILN_FN bool decodes() const {
    if constexpr (Config::phase == Phase::either) return p_.decode.step == Step::decode;
    return Config::phase == Phase::decode;
  }

  KILN_FN void start_prefill(GridIndex block) {
    kv_head_ = int(block.x);
    if (p_.queue.count > 0) return start_piece(u32(block.y));
    const TileSlot slot = Topology::find_tile(p_, block.y, p_.group, Config::rows);
    const Sequence sequence = Topology::sequence(p_, slot.sequence);
    if (!is_decoded(p_, sequence)) start_tile(whole_run(sequence), slot.tile);
  }

  KILN_FN void start_piece(u32 number) {
    Run run = run_at<Topology::uniform>(p_.queue, &Run::pieces_end, number);
    const u32 pieces =
        Packing{p_.group, 1, 0}.tiling(run.tokens, true, Config::rows).tiles() * run.parts;
    const u32 all = pieces * (Topology::uniform ? p_.batch : 1);
    u32 within = number - (run.pieces_end - all), copy = 0;
    if (within >= all) return;
    if constexpr (Topology::uniform) {
      run.sequence.index = int(copy = within / pieces);
      within %= pieces;
    }
    cut_ = {int(within % run.parts), run.parts};
    start_tile(run, within / run.parts);
    part_.to = destination_of(p_, run, int(copy), cut_.part);
  }

  /// The last rows go first: under a causal mask they take longest.
  KILN_FN void start_tile(const Run& run, i64 number) {
    const i64 first = i64(run.first_token) * p_.group, rows = i64(run.tokens) * p_.group;
    const i64 tile = ceil_div<i64>(rows, Config::rows) - 1 - number;
    if (tile < 0 || number < 0) return;
    part_ = {run.sequence, {run.first_key, 0x7fffffff}, {}};
    shared_ = run.shared;
    row_ = first + tile * Config::rows;
    end_ = min(first + rows, row_ + Config::rows);
  }

  KILN_FN void start_decode(GridIndex block, Split* report) {
    const auto [column, kv_head] = p_.by_kv_heads.divide(block.x);
    kv_head_ = int(kv_head);
    row_tile_ = int(p_.decode.by_row_tiles.remainder(u32(column)));
    parts_ = Parts<Config>(p_, int(block.y), int(p_.decode.by_row_tiles.quotient(u32(column))),
                           reports_to_merge(p_, block), report);
  }

  const Params& p_;
  Parts<Config> parts_;
  Part part_{};
  struct {
    int part = 0, parts = 1;
  } cut_;  ///< Of a prefill.
  bool shared_ = false;
  int kv_head_ = 0, row_tile_ = 0;
  i64 row_ = 0, end_ = 0;
};

/// For listed keys. x: piece.
template <class Config>
class ListQueue {
 public:
  KILN_FN ListQueue(const Params& p, GridIndex block) : p_(p), number_(u32(block.x)) {}

  KILN_FN bool pop(Work<Config>& work) {
    if (number_ >= p_.lists.pieces) return false;
    const ListedPiece<Config> piece(p_, number_, thread_index() == 0);
    number_ = p_.lists.pieces;
    work = {.sequence = piece.sequence,
            .kv_head = int(p_.by_group.quotient(piece.head)),
            .first_token = piece.first_token,
            .first_in_group = piece.first_in_pack,
            .rows = piece.rows,
            .keys = piece.keys,
            .to = piece.to,
            .shared = false,
            .first_head = piece.head};
    return piece.rows > 0;
  }

 private:
  const Params& p_;
  u32 number_;
};

/// This block's share of `zero_padding`. Run by all its threads.
template <class Config>
KILN_FN void pad_results(const Params& p, GridIndex block) {
  if (!Config::Topology::uniform && p.padding.blocks > 0) {
    zero_padding<Config>(p, block, warp_index(), Config::threads / lanes);
  }
}

/// The works of one block, each of at most `Config::rows` rows. `pop(work)` is false if none is
/// left. Run by whole warps.
template <class Config>
KILN_FN auto work_queue(const Params& p, GridIndex block) {
  pad_results<Config>(p, block);
  if constexpr (Config::Keys::listed) {
    return ListQueue<Config>(p, block);
  } else {
    return RangeQueue<Config>(p, block,
                              p.decode.to_merge != nullptr ? p.decode.to_merge + block.y : nullptr);
  }
}

}  // namespace kiln::device
