// What pieces cost, and how long a launch takes for a choice of cuts. Times are in keys: one is
// what a key takes in a full tile. Only speed depends on these figures.
#pragma once

#include "common/lanes.h"
#include "schedule/plan.h"

namespace kiln::device::cost {

inline constexpr float piece = 100;  ///< To fetch its queries, fill the pipeline and store.
inline constexpr float store = 64;   ///< More, for a full tile of partial results.
inline constexpr float merge = 128, merge_tile = 200, merge_part = 3;
inline constexpr int least_part = 128;

/// For `x` from 0 to 2^22; a few in a thousand above an integer count as that. Conversions would
/// bound the planner's speed, so it rounds by adding a number whose last bit is worth 1.
constexpr float rounded_up(float x) { return x + 0.498F + 12582912.0F - 12582912.0F; }

KILN_FN float tiles_of(const Machine& m, float queries) {
  return queries * float(m.packing.heads * m.packing.packs) * reciprocal(float(m.rows));
}

/// Of one piece for each KV head.
KILN_FN float waves_of(const Machine& m) { return float(m.heads) * reciprocal(float(m.blocks)); }

/// A key is loaded and waited for however few the rows are.
KILN_FN float key(const Machine& m, u32 rows) {
  const float step = float(m.row_step),
              steps = rounded_up(float(min<u32>(rows, m.rows)) * reciprocal(step));
  return m.idle_cost + (1 - m.idle_cost) * steps * step * reciprocal(float(m.rows));
}

/// That the queries `first` to `last` of a run see, by the mask.
KILN_FN float keys_seen(const Machine& m, const Run& run, int first, int last) {
  const Sequence& s = run.sequence;
  const auto position = [&](int token) { return float(s.position(run.first_token + token)); };
  const float begin = fmax(position(first) - float(m.left), float(run.first_key));
  return fmax(min(position(last) + float(m.right) + 1, float(s.kv_len)) - begin, 0.0F);
}

KILN_FN Load load_of(const Machine& m, const Run& run) {
  if (run.tokens == 0) return {};
  const Tiling tiling = m.packing.tiling(run.tokens, run.shared, m.rows);
  const u32 rows = u32(run.tokens) * tiling.heads, full = tiling.row_tiles - 1;
  const int span = clamp(int(float(m.rows) * reciprocal(float(tiling.heads))), 1, run.tokens);
  const float first = keys_seen(m, run, 0, span - 1);
  const float last = keys_seen(m, run, run.tokens - span, run.tokens - 1);
  const float each = key(m, min<u32>(rows, tiling.height)), most = fmax(first, last);
  const float all = float(full) * each + key(m, rows - full * tiling.height);
  const float tiles = float(tiling.tiles()), tokens = float(run.tokens);
  return {.longest = most * each,
          .work = (first + last) / 2 * all * float(tiling.packs),
          .storing = store * tiles_of(m, tokens) * reciprocal(tiles),
          .most_parts = float(clamp(int(most / least_part), 1, m.most_parts)),
          .about_tiles = tiles,
          .about_tokens = tokens,
          .tiles = tiling.tiles(),
          .tokens = run.tokens,
          .partial = run.shared || run.above >= 0,
          .shared = run.shared != 0,
          .streams = rows <= u32(m.row_step)};
}

/// Where a few tiles have long keys and the last is low, its queries make a run of their own, which
/// is cut by its own cost. Gives that run, or the others.
KILN_FN Run by_height(const Machine& m, Run run, bool low) {
  const Tiling tiling = m.packing.tiling(run.tokens, false, m.rows);
  const u32 full_rows = (tiling.row_tiles - 1) * tiling.height;
  const int rest = int(u32(run.tokens) * tiling.heads - full_rows);
  const bool parts = tiling.row_tiles > 1 && tiling.row_tiles <= 16 &&
                     rest <= tiling.height - m.row_step && run.sequence.kv_len / 4 >= run.tokens;
  const int tall = parts ? int(full_rows / tiling.heads) : run.tokens;
  run.first_token = low ? tall : 0;
  run.tokens = low ? run.tokens - tall : tall;
  return run;
}

/// The rows to take off every tile. A launch of few and short ones then spreads over more blocks,
/// with no cut to merge. The arguments are of all of a KV head's full tiles.
KILN_FN int lowering(const Machine& m, float longest, float work, u32 tiles) {
  constexpr float worth_cutting = 1200;
  if (longest > worth_cutting || tiles == 0) return 0;
  const float mean = work * reciprocal(float(tiles)), shortest = fmax(2 * mean - longest, 0.0F);
  float least = 1e30F;
  int best = 0;
  KILN_NO_UNROLL
  for (int rows = m.rows; rows >= m.least_rows; rows -= m.row_step) {
    // So few keys come from the L2 cache, and are waited for less.
    const float share = float(rows) * reciprocal(float(m.rows)), each = 0.25F + 0.75F * share;
    const float waves = float(tiles) * waves_of(m) * reciprocal(share);
    const float time = fmax(fmax(longest * each + piece, waves * (mean * each + piece)),
                            rounded_up(min(waves, 1e6F)) * (shortest * each + piece));
    if (time >= 0.85F * least) continue;
    best = m.rows - rows;
    least = time;
  }
  return best;
}

/// The fewest that leave no piece longer than `1 / density`.
constexpr float parts_of(const Load& load, float density) {
  return max(rounded_up(min(load.longest * density, load.most_parts)), 1.0F);
}

/// A run, cut into `parts`.
struct Cut {
  KILN_FN Cut(const Load& load, float parts)
      : overhead(piece + (parts > 1 ? load.storing : 0)),
        pieces(load.about_tiles * parts),
        work(load.work + pieces * overhead) {}

  float overhead, pieces, work;
};

/// The time of some runs, if blocks take their pieces in order. `for_each(visit)` gives each lane's
/// stretch of them, as `visit(load, parts)`. Run by whole warps. Huge if the cuts lack room.
template <class ForEach>
KILN_FN float estimate(const Machine& m, ForEach for_each) {
  float pieces = 0, work = 0, partials = 0, added = 0, most_parts = 0;
  for_each([&](const Load& load, float parts) {
    const Cut cut(load, parts);
    pieces += cut.pieces;
    work += cut.work;
    partials += parts > 1 ? load.about_tokens * parts : 0;
    added += cut.pieces - load.about_tiles;
    most_parts = fmax(most_parts, parts);
  });
  pieces = sum_through(pieces) - pieces;
  work = sum_through(work) - work;

  // A piece starts after as many waves as fit before it, each as long as the mean piece so far. Of
  // a run's, the one that opens its last wave ends last: they shorten evenly, under a causal mask.
  const float per_piece = waves_of(m), wave = reciprocal(per_piece);
  float end = 0;
  for_each([&](const Load& load, float parts) {
    const Cut cut(load, parts);
    if (cut.pieces == 0) return;
    const float longest = load.longest * reciprocal(parts) + cut.overhead;
    const float waves = fmax(rounded_up((pieces + cut.pieces) * per_piece) - 1, 0.0F);
    const float earlier = fmax(waves * wave - pieces, 0.0F), each = reciprocal(cut.pieces);
    const float own = longest - 2 * fmax(longest - cut.work * each, 0.0F) * earlier * each;
    const float mean =
        (work + earlier * (longest + own) / 2) * reciprocal(fmax(pieces + earlier, 0.001F));
    work += cut.work;
    pieces += cut.pieces;
    end = fmax(fmax(end, longest), fmax(waves * mean + own, work * per_piece));
  });

  partials = sum_across(partials);
  const float merging = merge + merge_tile * tiles_of(m, partials) * waves_of(m) +
                        merge_part * max_across(most_parts);
  const bool fits = sum_across(added) <= float(m.cut_pieces) && partials <= float(m.cut_partials);
  end = max_across(end);
  return fits ? end + (partials > 0 ? merging : 0) : 1e30F;
}

}  // namespace kiln::device::cost
