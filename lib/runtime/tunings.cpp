#include "lib/runtime/tunings.h"

#include <nlohmann/json.hpp>

#include "base/digest.h"
#include "base/fail.h"
#include "base/shape_fields.h"
#include "lib/runtime/selection.h"
#include "lib/select/select.h"

namespace kiln {
namespace {

constexpr int tuning_version = 1;

/// Spells the shape itself, since what `describe` says may change from release to release. Fields
/// up to the variant go by their place. Later ones go by name, and only where they are set.
std::string tuning_key(const Problem& problem, const TargetInfo& target, std::string_view device) {
  std::string shape;
  bool by_name = false;
  const auto spell = [&]<class T>(ShapeField field, const T& value) {
    if constexpr (std::is_same_v<T, Variant>) {
      if (value) shape += " " + value.id();
      by_name = true;
    } else if (!by_name) {
      shape += fmt::format("{}{}", shape.empty() ? "" : " ", spelled(value));
    } else if (value != T{}) {
      shape += fmt::format(" {}={}", field.name, spelled(value));
    }
  };
  for_each_typed_field(spell, KernelRequest{problem.shape, problem.dtype});
  return digest({"tuning", target.name, device, shape});
}

std::string write_tuning(const Tuning& tuning) {
  return nlohmann::ordered_json{
      {"version", tuning_version}, {"prefill", tuning.prefill}, {"decode", tuning.decode}}
      .dump();
}

Tuning read_tuning(const std::string& text) try {
  const auto record = nlohmann::json::parse(text);
  if (record.at("version") != tuning_version) {
    reject("its version is not {}, the one that this release reads", tuning_version);
  }
  return {record.at("prefill").get<std::string>(), record.at("decode").get<std::string>()};
} catch (const nlohmann::json::exception&) {
  reject("it is malformed");
}

}  // namespace

std::optional<Tuning> Tunings::find(const Problem& problem, const TargetInfo& target,
                                    const std::string& device, Reach reach) {
  const auto text = binaries_.tiers().find_record(tuning_key(problem, target, device), reach);
  if (!text) return std::nullopt;
  try {
    Tuning tuning = read_tuning(*text);
    select_kernels(problem, target, tuning.prefill, tuning.decode);
    return tuning;
  } catch (const Error& error) {
    pass_over(problem, fmt::format("{}. `kiln tune` replaces it", error.what()));
    return std::nullopt;
  }
}

void Tunings::put(const Problem& problem, const Site& site, const Tuning& tuning) {
  const TargetInfo& target = site.target->info();
  if (dynamic_cast<ExternalTarget*>(site.target.get()) != nullptr) {
    reject("the target {} runs kernels of its own, so it cannot be tuned", target.name);
  }
  const std::string device = site.require_context()->model();
  const Selection kernels = select_kernels(problem, target, tuning.prefill, tuning.decode);
  const std::string label = describe(problem.shape, problem.dtype);
  Cache(options_).check_writable();
  binaries_.fetch(distinct(kernels), site, label);

  const std::string key = tuning_key(problem, target, device), text = write_tuning(tuning);
  binaries_.tiers().put_record({key, target.name, label, device}, text);
  ++stored_;
  if (binaries_.tiers().find_record(key, Reach::this_machine) != text) {
    fail(ErrorCode::cache,
         "the cache did not keep the tuning; free some disk space, or raise KILN_CACHE_SIZE");
  }
}

std::optional<Selection> Tunings::select(const KernelRequest& request, const TargetInfo& target,
                                         const std::string& device, Reach reach) {
  const Problem problem(request.shape, request.dtype);
  if (!request.prefill.empty() && (!request.decode.empty() || !problem.decodes())) return {};
  const Tuning forced{request.prefill, request.decode};
  Tuning chosen = find(problem, target, device, reach).value_or(Tuning{});
  if (!forced.prefill.empty()) chosen.prefill = forced.prefill;
  if (!forced.decode.empty()) chosen.decode = forced.decode;
  if (chosen == forced) return {};
  return select_kernels(problem, target, chosen.prefill, chosen.decode);
}

std::vector<Selection> Tunings::select_all(const KernelRequest& request, const TargetInfo& target,
                                           const Models& models) {
  std::vector<Selection> all{
      select_kernels({request.shape, request.dtype}, target, request.prefill, request.decode)};
  for (const cache::DeviceModel& model : models) {
    if (model.target != target.name) continue;
    if (auto tuned = select(request, target, model.device, Reach::everywhere)) {
      all.push_back(std::move(*tuned));
    }
  }
  return all;
}

void Tunings::pass_over(const Problem& problem, std::string_view reason) {
  options_.log(warned_.exchange(true) ? LogLevel::info : LogLevel::warning,
               fmt::format("{} gets its default kernels, and not its tuning: {}",
                           describe(problem.shape, problem.dtype), reason));
}

}  // namespace kiln
