#include "lib/select/select.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "kiln/dispatch.h"
#include "lib/base/fail.h"
#include "lib/select/tilings.h"

namespace kiln {
namespace {

struct Candidate {
  std::string_view name;
  KernelSpec (*tiling)(const Request&);
};

// Fastest first.
constexpr auto prefill_kernels = std::to_array<Candidate>(
    {{"hopper", hopper_kernel}, {"tile", tile_kernel}, {"warp", warp_kernel}, {"cpu", cpu_kernel}});
constexpr auto decode_kernels = std::to_array<Candidate>(
    {{"tile", tile_kernel}, {"block", block_kernel}, {"warp", warp_kernel}, {"cpu", cpu_kernel}});

/// Keeps some kernels from a request.
struct Rule {
  std::array<std::string_view, 4> kernels;
  bool (*applies)(const Request&);
  std::string_view reason;
};

constexpr bool dims_divide(const Problem& p, int unit) {
  return p.head_dim % unit == 0 && p.v_head_dim % unit == 0;
}

// The first that applies gives the reason.
constexpr auto rules = std::to_array<Rule>({
    {{"hopper", "tile"},
     [](auto& r) {
       return r.target.name == "iluvatar" && r.phase == Phase::prefill && r.problem.paged() &&
              r.problem.head_dim == 128;
     },
     "on Iluvatar a pipelined paged prefill at head dim 128 was reported to give wrong results, so "
     "it stays on the warp kernel"},
    {{"cpu"}, [](auto& r) { return r.target.lanes != 1; }, "the target is not a CPU"},
    {{"hopper", "tile", "block", "warp"},
     [](auto& r) { return r.target.lanes == 1; },
     "the target is a CPU"},
    {{"hopper"},
     [](auto& r) { return r.target.matrix_unit != MatrixUnit::hopper; },
     "the target has no wgmma or TMA"},
    {{"tile"},
     [](auto& r) { return r.target.matrix_unit == MatrixUnit::none; },
     "the target has no matrix unit"},
    {{"tile"},
     [](auto& r) {
       return r.problem.kv_dtype == DType::bf16 && r.target.matrix_unit == MatrixUnit::fp16;
     },
     "the target's matrix unit has no bf16"},
    {{"hopper", "tile"},
     [](auto& r) { return r.problem.dtype == DType::fp32; },
     "matrix units would round fp32"},
    {{"hopper", "tile"},
     [](auto& r) { return !dims_divide(r.problem, 8); },
     "it copies 8 values at a time, and a head dim is not a multiple of 8"},
    {{"hopper"},
     [](auto& r) { return r.problem.kv_dtype == DType::fp8 && !dims_divide(r.problem, 16); },
     "it copies 16 bytes at a time, and an FP8 head dim is not a multiple of 16"},
    {{"hopper"},
     [](auto& r) { return std::max(r.problem.head_dim, r.problem.v_head_dim) > 256; },
     "head dims above 256 do not fit its registers"},
});

/// Why a kernel cannot serve the request; empty if it can.
std::string_view objection(const Candidate& kernel, const Request& request) {
  for (const Rule& rule : rules) {
    if (std::ranges::count(rule.kernels, kernel.name) != 0 && rule.applies(request)) {
      return rule.reason;
    }
  }
  if (kernel.tiling(request).shared_bytes > request.target.shared_memory) {
    return "its tiles do not fit the target's shared memory";
  }
  return {};
}

const Candidate& first_able(std::span<const Candidate> kernels, const Request& request) {
  const std::string_view forced = request.choice.kernel();
  const std::string_view phase = name(request.phase);
  std::vector<std::string_view> names;
  std::vector<std::string> objections;
  for (const Candidate& kernel : kernels) {
    names.push_back(kernel.name);
    if (!forced.empty() && kernel.name != forced) continue;
    const std::string_view reason = objection(kernel, request);
    if (reason.empty()) return kernel;
    objections.push_back(fmt::format("{}: {}", kernel.name, reason));
  }
  if (objections.empty()) {
    reject("there is no {} kernel '{}'; use one of {}", phase, forced, fmt::join(names, ", "));
  }
  reject("cannot {} {} on {}. {}", phase, describe(request.problem.shape, request.problem.dtype),
         request.target.name, fmt::join(objections, "; "));
}

/// Makes the choice, and keeps a record of it.
class Selector {
 public:
  Selector(const Problem& problem, const TargetInfo& target, std::string_view prefill,
           std::string_view decode) {
    const Problem attended = problem.attended();
    kernels.prefill = choose(prefill_kernels, {attended, target, Phase::prefill, Choice(prefill)});
    const bool declined = decode == no_decode && !problem.paged();
    if (problem.decodes() && !declined) {
      kernels.decode = choose(decode_kernels, {attended, target, Phase::decode, Choice(decode)});
      kernels.merge = take("merge", "merge_splits", merge_splits_kernel(problem, target));
      // The CPU's kernel has the merge in it, which spares a compile.
      if (kernels.decode.heads != 0) kernels.merge = kernels.decode;
    } else if (!decode.empty() && !declined) {
      reject("the decode kernel is forced to '{}', but the varlen topology has none", decode);
    }
    if (problem.paged() || problem.turns()) {
      kernels.append = take("append", "append", append_kernel(problem, target));
    }
  }

  Selection kernels;
  Dispatch record;

 private:
  KernelSpec take(std::string_view phase, std::string_view kernel, KernelSpec spec) {
    record.chosen.push_back({std::string(phase), std::string(kernel), spec.rows, spec.keys,
                             spec.threads, spec.shared_bytes, spec.knobs});
    return spec;
  }

  KernelSpec choose(std::span<const Candidate> candidates, const Request& request) {
    const Candidate& winner = first_able(candidates, request);
    const bool forced = !request.choice.kernel().empty();
    const std::string phase(name(request.phase));
    for (const Candidate& other : candidates) {
      if (&other == &winner) continue;
      std::string reason(objection(other, request));
      if (reason.empty()) {
        reason = fmt::format("{} is {}", winner.name, forced ? "forced" : "preferred");
      }
      record.rejected.push_back({phase, std::string(other.name), std::move(reason)});
    }
    KernelSpec spec = winner.tiling(request);
    request.choice.check(spec);
    return take(phase, winner.name, std::move(spec));
  }
};

}  // namespace

Selection select_kernels(const Problem& problem, const TargetInfo& target, std::string_view prefill,
                         std::string_view decode) {
  return Selector(problem, target, prefill, decode).kernels;
}

Dispatch explain_dispatch(const Shape& shape, DType dtype, const TargetInfo& target,
                          std::string_view prefill, std::string_view decode) {
  return Selector({shape, dtype}, target, prefill, decode).record;
}

}  // namespace kiln
