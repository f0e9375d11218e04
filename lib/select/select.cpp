#include "lib/select/select.h"

#include <fmt/ranges.h>

#include "lib/kernels/list.h"

namespace kiln {
namespace {

/// Why a kernel cannot serve the request; empty if it can.
std::string_view objection(const KernelHost& kernel, const Request& request) {
  const std::string_view reason = kernel.objection != nullptr ? kernel.objection(request) : "";
  if (!reason.empty()) return reason;
  const KernelSpec spec = kernel.configure(request);
  if (spec.cluster > request.target.max_cluster) return "its clusters are larger than the target's";
  if (spec.shared_bytes > request.target.shared_memory) {
    return "its tiles do not fit the target's shared memory";
  }
  return {};
}

const KernelHost& first_able(const Vacancy& vacancy, const Request& request) {
  const std::string_view forced = request.choice.kernel();
  const std::string_view phase = name(request.phase);
  std::vector<std::string_view> names;
  std::vector<std::string> objections;
  for (const KernelHost* kernel : vacancy.kernels) {
    names.push_back(kernel->name);
    if (!forced.empty() && kernel->name != forced) continue;
    const std::string_view reason = objection(*kernel, request);
    if (reason.empty()) return *kernel;
    objections.push_back(fmt::format("{}: {}", kernel->name, reason));
  }
  if (objections.empty()) {
    reject("there is no {} kernel '{}'; use one of {}", phase, forced, fmt::join(names, ", "));
  }
  reject("cannot {} {} on {}. {}", phase, describe(request.problem.shape, request.problem.dtype),
         request.target.name, fmt::join(objections, "; "));
}

void explain(const Vacancy& vacancy, const Request& request, const KernelSpec& chosen,
             Dispatch& record) {
  const std::string phase(name(request.phase)), winner(chosen.host->name);
  record.chosen.push_back(
      {phase, winner, chosen.rows, chosen.keys, chosen.threads, chosen.shared_bytes, chosen.knobs});
  for (const KernelHost* other : vacancy.kernels) {
    if (other == chosen.host) continue;
    std::string reason(objection(*other, request));
    if (reason.empty()) {
      reason = fmt::format("{} is {}", winner, vacancy.forced.empty() ? "preferred" : "forced");
    }
    record.rejected.push_back({phase, std::string(other->name), std::move(reason)});
  }
}

/// Keeps a record of its reasons, unless that is null.
Selection fill(const std::vector<Vacancy>& all, const TargetInfo& target, Dispatch* record) {
  Selection kernels;
  for (const Vacancy& vacancy : all) {
    const Request request{vacancy.problem, target, vacancy.phase, Choice(vacancy.forced), kernels};
    const KernelHost& winner = first_able(vacancy, request);
    KernelSpec spec = winner.configure(request);
    request.choice.check(spec);
    spec.host = &winner;
    spec.phase = vacancy.phase;
    if (record != nullptr) explain(vacancy, request, spec, *record);
    kernels.push_back(std::move(spec));
  }
  return kernels;
}

}  // namespace

Selection select_kernels(const Problem& problem, const TargetInfo& target, std::string_view prefill,
                         std::string_view decode) {
  return fill(vacancies(problem, prefill, decode), target, nullptr);
}

Dispatch explain_dispatch(const Shape& shape, DType dtype, const TargetInfo& target,
                          std::string_view prefill, std::string_view decode) {
  Dispatch record;
  fill(vacancies({shape, dtype}, prefill, decode), target, &record);
  return record;
}

}  // namespace kiln
