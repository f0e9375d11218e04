// The kernels that join results over disjoint keys: templates/kernels/merge.h.
#include "lib/kernels/merge.h"

#include "lib/kernels/params.h"

namespace kiln {
namespace {

KernelSpec merge_splits_kernel(const Request& request) {
  const Problem& problem = request.problem;
  KernelSpec spec = from_template("merge_splits", "kernels/merge.h", "MergeSplits");
  spec.set("v_head_dim", problem.v_head_dim);
  add_output(spec, problem);
  add_packs(spec, request.target, merged_heads(problem));
  if (find_phase(request.chosen, Phase::decode)->merges) spec.runs_in = Phase::decode;
  return spec;
}

void bind_merge_splits(const KernelSpec& /*spec*/, const Launch& launch, Command& command) {
  const device::Decode& plan = launch.params.decode;
  if (plan.to_merge == nullptr) return;
  const int runs = ceil_div(launch.problem.q_heads, merged_heads(launch.problem));
  command.set<device::Params>(runs, plan.shares, launch.params).decode.step = device::Step::merge;
}

}  // namespace

extern const KernelHost merge_host{
    .name = "merge_splits", .configure = merge_splits_kernel, .bind = bind_merge_splits};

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
