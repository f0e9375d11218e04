// Tile policy of the kernels that run before and after attention.
#include <fmt/format.h>

#include <algorithm>

#include "lib/select/config.h"

namespace kiln {
namespace {

constexpr int pack_threads = 128;

int threads_for_packs(const TargetInfo& target) { return target.lanes > 1 ? pack_threads : 1; }

/// For the kernels that use `for_each_pack`.
void add_heads(KernelSpec& spec, int heads_per_block) {
  spec.heads = heads_per_block;
  spec.set("heads_per_block", heads_per_block);
}

}  // namespace

void add_merge(KernelSpec& spec, const Problem& problem) {
  // Four columns for each thread.
  add_heads(spec, std::max(4 * pack_threads / problem.v_head_dim, 1));
}

KernelSpec merge_splits_kernel(const Problem& problem, const TargetInfo& target) {
  KernelSpec spec = from_template("merge_splits", "kernels/merge.h", "MergeSplits");
  spec.set("v_head_dim", problem.v_head_dim);
  add_output(spec, problem);
  add_merge(spec, problem);
  spec.threads = threads_for_packs(target);
  return spec;
}

KernelSpec merge_pair_kernel(DType dtype, const TargetInfo& target) {
  KernelSpec spec = from_template("merge_pair", "kernels/merge.h", "MergePair");
  spec.types.emplace_back("T", name(dtype));
  spec.threads = target.lanes;
  return spec;
}

KernelSpec append_kernel(const Problem& problem, const TargetInfo& target) {
  KernelSpec spec = from_template("append", "kernels/append.h", "Append");
  add_layout(spec, problem);
  add_inputs(spec, problem);
  spec.types.emplace_back("Rotated", name(problem.turned_dtype()));
  spec.constants.emplace_back("rope", fmt::format("Rope::{}", name(problem.shape.rope)));
  add_heads(spec, 32);
  spec.threads = threads_for_packs(target);
  return spec;
}

}  // namespace kiln
