// Rows of a packed `out` and `lse` that belong to no sequence, as padding for a graph makes them.
#pragma once

#include "common/output.h"

namespace kiln::device {

/// Run by whole warps: `warps` of each block, of which this is number `warp`.
template <class Config>
KILN_FN void zero_padding(const Params& p, GridIndex block, int warp, int warps) {
  const Padding& padding = p.padding;
  const i64 number = block.y * padding.grid_width + block.x;
  if (number >= padding.blocks) return;

  const auto offset = [&](u32 i) { return clamp(p.cu_seqlens_q.narrowed(i), 0, p.q_tokens); };
  int begin = offset(0), end = offset(p.batch);
  if (end - begin == p.q_tokens) return;

  // Those two need not be the extremes: some engines pad the offsets with zeros.
  KILN_NO_UNROLL
  for (u32 i = lane_index(); i <= u32(p.batch); i += lanes) {
    begin = min(begin, offset(i));
    end = max(end, offset(i));
  }
  KILN_NO_UNROLL
  for (int bit = 1; bit < lanes; bit *= 2) {
    begin = min(begin, int(shuffle(begin, lane_index() ^ bit)));
    end = max(end, int(shuffle(end, lane_index() ^ bit)));
  }

  KILN_NO_UNROLL
  for (int head = warp; head < p.q_heads; head += warps) {
    KILN_NO_UNROLL
    for (i64 i = number; i < p.q_tokens - (end - begin); i += padding.blocks) {
      const i64 token = i < begin ? i : i + (end - begin);
      if (padding.lse && lane_index() == 0) *p.lse.at<float>(0, token, head) = 0;
      KILN_NO_UNROLL
      for (int column = lane_index(); padding.out && column < Config::v_head_dim; column += lanes) {
        store_output<Config>(p, p.out.offset(0, token, head) + column, {0.0F});
      }
    }
  }
}

}  // namespace kiln::device
