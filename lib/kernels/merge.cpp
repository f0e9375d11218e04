// The kernels that join results over disjoint keys: templates/kernels/merge.h.
#include "lib/kernels/merge.h"

#include "lib/kernels/division.h"
#include "lib/kernels/params.h"

namespace kiln {
namespace {

KernelSpec merge_splits_kernel(const Request& request) {
  const Problem& problem = request.problem;
  KernelSpec spec = from_template("merge_splits", "kernels/merge.h", "MergeSplits");
  spec.set("v_head_dim", problem.v_head_dim);
  add_output(spec, problem);
  spec.threads = request.target.lanes > 1 ? device::merge_items : 1;
  spec.blocks_per_processor = 4;
  const KernelSpec* decode = find_phase(request.chosen, Phase::decode);
  if (decode != nullptr && decode->merges) spec.runs_in = Phase::decode;
  return spec;
}

/// A guess at the parts of a row.
std::int64_t usual_parts(const Launch& launch) {
  const device::Params& p = launch.params;
  if (p.decode.to_merge != nullptr)
    return p.decode.stream_k ? ceil_div(p.decode.shares, p.batch) : p.decode.splits;
  const std::int64_t tiles =
      std::max(launch.bounds.q_tokens * p.group / launch.prefill().rows, launch.bounds.batch);
  return launch.blocks_of(launch.prefill()) / (tiles * p.kv_heads);
}

void bind_merge_splits(const KernelSpec& spec, const Launch& launch, Command& command) {
  const device::Params& p = launch.params;
  // Stream-K's first share reports a lone sequence. Blocks for the others would only delay that
  // one's.
  const bool lone = p.decode.stream_k && p.batch == 1;
  const std::int64_t decoded = p.decode.to_merge == nullptr ? 0 : lone ? 1 : p.decode.shares;
  if (decoded + launch.queued_partials == 0) return;
  const int dim = launch.problem.v_head_dim, blocks = launch.blocks_of(spec);
  const auto width = [&](int slice_bits) {
    const std::int64_t items =
        std::int64_t{p.q_heads} * (dim / device::merge_width(dim, spec.threads));
    return ceil_div<std::int64_t>(items << slice_bits, device::merge_items);
  };
  const std::int64_t queries = std::min(launch.queued_partials, launch.bounds.q_tokens);

  // Few rows of many parts leave lanes to spare. The order of the sums depends on this.
  constexpr int most_bits = 3;
  int bits = 0;
  while (spec.threads > 1 && !launch.bounds.batch_invariant && bits < most_bits &&
         device::merge_batch << bits < usual_parts(launch) &&
         width(bits + 1) * (decoded + queries) <= blocks) {
    ++bits;
  }
  // A second wave would delay even a step in which nothing is cut.
  const std::int64_t height = blocks / width(bits);
  // Only a few of stream-K's shares may have a sequence, with many parts. And a row must not be
  // added up in another order for the sake of its batch.
  const bool apart = p.decode.stream_k || launch.bounds.batch_invariant || spec.threads == 1;
  const std::int64_t of_decode =
      apart ? decoded : std::min(decoded, std::max<std::int64_t>(height, 1));
  const std::int64_t mergers = std::min(queries, std::max(height - of_decode, height / 4 + 1));
  auto& params = command.set<device::Params>(width(bits), of_decode + mergers, p);
  params.decode.mergers = int(of_decode);
  params.decode.merged = int(ceil_div(decoded, of_decode));
  params.decode.step = device::Step::merge;
  params.partials.slice_bits = bits;
  params.queue.mergers = int(mergers);
}

}  // namespace

extern const KernelHost merge_host{.name = "merge_splits",
                                   .configure = merge_splits_kernel,
                                   .reserve = reserve_partials,
                                   .plan = divide_work,
                                   .bind = bind_merge_splits};

KernelSpec merge_pair_kernel(DType dtype, const TargetInfo& target) {
  KernelSpec spec = from_template("merge_pair", "kernels/merge.h", "MergePair");
  spec.types.emplace_back("T", name(dtype));
  spec.threads = target.lanes;
  return spec;
}

void bind_merge_pair(const MergeArguments& a, Command& command) {
  const int axes = a.out_a.rank - 1;
  const auto extent = [&](int axis) { return axis >= 0 ? a.out_a.shape[axis] : 1; };
  command.set<device::MergePairParams>(
      extent(axes - 1), extent(axes - 3) * extent(axes - 2), GridMap{}, view_of(a.out_a, axes),
      view_of(a.lse_a, axes), view_of(a.out_b, axes), view_of(a.lse_b, axes), view_of(a.out, axes),
      view_of(a.lse, axes), int(extent(axes - 2)), int(extent(axes)));
}

}  // namespace kiln
