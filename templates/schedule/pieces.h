// What a kernel reads of a plan. A piece is one tile of a run, for one KV head and one part of the
// keys.
#pragma once

#include "common/mask.h"
#include "schedule/plan.h"

namespace kiln::device {

/// Whether the decode launch takes it, and not the prefill launch.
KILN_FN bool is_decoded(const Params& p, const Sequence& sequence) {
  return sequence.q_len <= p.decode.max_queries &&
         (p.queue.lineages == nullptr || p.queue.lineages[sequence.index].joins < 0);
}

/// Run by whole warps. The first run whose `end` is above `number`, or else the last. Each lane
/// probes one place, so a thousand runs take two trips to memory.
KILN_FN int find_run(const Queue& queue, u32 Run::* end, u32 number) {
  int first = 0;
  KILN_NO_UNROLL
  for (int count = queue.count; count > 1;) {
    const int step = ceil_div(count, lanes + 1), probe = (lane_index() + 1) * step - 1;
    const bool passed = probe < count - 1 && queue.runs[first + probe].*end <= number;
    const int skipped = step * int(sum_across(passed ? 1.0F : 0.0F));
    first += skipped;
    count = min(step, count - skipped);
  }
  return int(shuffle(first, 0));  // Which tells the compiler that it is uniform.
}

/// Likewise, of a dense launch too.
template <bool Dense>
KILN_FN Run run_at(const Queue& queue, u32 Run::* end, u32 number) {
  if constexpr (Dense) {
    int index = 0;
    KILN_UNROLL
    for (int i = 0; i < dense_runs - 1; ++i) index += queue.dense[i].*end <= number ? 1 : 0;
    return queue.dense[index];
  } else {
    return queue.runs[find_run(queue, end, number)];
  }
}

/// Sorting gathers the pieces that wait for memory in one stretch, and those that wait for the
/// tensor cores in another. So the first two stretches of `mixed` pieces take turns.
constexpr u32 in_mixed_order(u32 number, u32 mixed) {
  return number / 2 >= mixed ? number : number / 2 + number % 2 * mixed;
}

/// A prefill's keys are cut at whole blocks.
template <class Config>
inline constexpr int key_granule = [] {
  if constexpr (requires { Config::keys; }) return int(Config::keys);
  return lanes;
}();

/// One of `parts` near-equal parts of `slots`, cut at multiples of `granule` from the first.
KILN_FN KeyRange part_of(KeyRange slots, int part, int parts, int granule) {
  if (parts == 1) return slots;
  const u32 granules = ceil_div<u32>(slots.size(), granule), each = granules / parts;
  const auto edge = [&](u32 i) {
    const u32 offset = (i * each + min(i, granules - each * parts)) * granule;
    return slots.begin + int(min<u32>(offset, slots.size()));
  };
  return {edge(part), edge(part + 1)};
}

/// Where the results of a piece go.
struct Destination {
  i64 first;
  int stride;  ///< In slots, from one head to the next. 0 if they are final.

  KILN_FN bool is_partial() const { return stride != 0; }
  KILN_FN i64 slot(const Params& p, Query query) const {
    return first + (i64(query.token) * p.q_heads + query.head) * stride;
  }
};

/// A run's partial results lie as [copy, query, head, part].
KILN_FN Destination destination_of(const Params& p, const Run& run, int copy, int part) {
  if (run.first_partial < 0) return {};
  const i64 query = run.first_partial + (i64(copy) * run.tokens - run.first_token) * run.parts;
  return {p.queue.first_slot + query * p.q_heads + part, run.parts};
}

/// A row as its own sequence knows it.
struct Owner {
  Sequence sequence;
  Query query;
};

/// `query` is in the terms of the run, which differ if that is `shared`.
template <class Topology>
KILN_FN Owner owner_of(const Params& p, const Sequence& sequence, bool shared, Query query) {
  if (Topology::page_size == 0 || !shared) return {sequence, query};
  const Member member = p.queue.members[query.token];
  Sequence own = Topology::sequence(p, member.sequence);
  own.q_start = member.q_start;  // Which keeps the row within q, whatever the offsets hold by now.
  return {own, {member.token, query.head}};
}

}  // namespace kiln::device
