// The commands, each with the values of its flags. docs/cli.md is their manual.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/report.h"
#include "kiln/runtime.h"
#include "reference/workload.h"

namespace kiln::cli {

struct ShapeFlags {
  Shape given = ShapeChoices::default_shape;
  DType dtype = DType::bf16;

  /// With every default filled in. Throws if Kiln has no kernel for it.
  Shape shape() const {
    Shape result = given;
    if (result.topology == Topology::paged && result.page_size == 0) {
      result.page_size = ShapeChoices::default_page_size;
    }
    return normalize(result, dtype);
  }
};

/// What is not given is as `reference::Workload` has it.
struct RunFlags : ShapeFlags {
  KernelOptions kernel{};
  std::int64_t batch = 1;
  std::vector<std::int64_t> seq{}, q_len{};  ///< One for all sequences, or one for each.
  std::optional<std::int64_t> window_left{}, window_right{};
  bool append = false, by_slot = false;
  std::vector<std::int64_t> shared_keys, shared_with;
  bool schedule = false;
  int num_splits = 0;
  bool batch_invariant = false;
  std::uint64_t seed = 0;
  std::vector<reference::GivenValue> values{};
  std::optional<float> cap{};
  std::optional<std::int64_t> rope_dim{};
  std::optional<DType> rope_dtype{}, index_dtype{}, sink_dtype{};
  bool scale_tensors = false, no_lse = false, indirect = false;
  bool latent = false, split_q = false;
  std::optional<std::int64_t> entries{}, extra_entries{}, list_heads{}, query_block{};
  bool untidy = false, index_lens = false, map_blocks = false;
  reference::Layout layout{};
  std::int64_t padding = 0;
  bool zero_padding = false;
  std::optional<std::int64_t> rows{};  ///< To check.
};

Report run(const RunFlags& flags);

struct CheckFlags {
  KernelOptions kernel{};
  std::optional<int> shapes{};
  int seed = 0;
};

Report check(const CheckFlags& flags);

/// Fails for a target that this machine lacks, before anything is compiled for it.
std::shared_ptr<Context> context_of(Target& target);

struct PlanFlags : ShapeFlags {
  bool has_shape = false;  ///< Some shape flag was given, or a kernel forced.
  KernelOptions kernel{};
  std::optional<GridLimits> limits{};  ///< In place of a target's.
  std::optional<std::int64_t> rows{}, chunk{};
  std::int64_t align = 1;
  int axis = 1;
  std::int64_t threads = 1;
  bool no_fold = false;
};

Report plan(const PlanFlags& flags);

Report doctor();

}  // namespace kiln::cli
