#include "lib/runtime/registry.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/targets/cpu.h"

namespace kiln {
namespace {

std::optional<int> device_index(const KernelOptions& options) {
  return options.device ? std::optional(options.device->index) : std::nullopt;
}

}  // namespace

Registry::Registry(const RuntimeOptions& options)
    : cpu_(make_cpu_target(options)),
      vendors_{nvidia_vendor(options), amd_vendor(options), iluvatar_vendor(options)},
      all_{cpu_} {
  for (const Vendor& vendor : vendors_) {
    all_.insert(all_.end(), vendor.targets().begin(), vendor.targets().end());
  }
}

void Registry::add(std::shared_ptr<Target> target) {
  if (!target) reject("the target is null");
  const std::string& name = target->info().name;
  if (name.empty()) reject("the target has no name");
  if (const int lanes = target->info().lanes; lanes < 1) {
    reject("the target '{}' has {} lanes; it needs at least 1", name, lanes);
  }
  const std::lock_guard lock(mutex_);
  for (const auto& known : all_) {
    if (known->info().name == name) reject("there is already a target '{}'", name);
  }
  all_.push_back(std::move(target));
}

std::vector<std::shared_ptr<Target>> Registry::all() const {
  const std::lock_guard lock(mutex_);
  return all_;
}

bool Registry::is_built_in(const Target& target) const {
  const auto is_it = [&](const auto& one) { return one.get() == &target; };
  return is_it(cpu_) || std::ranges::any_of(vendors_, [&](const Vendor& vendor) {
           return std::ranges::any_of(vendor.targets(), is_it);
         });
}

std::shared_ptr<Target> Registry::named(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  for (const auto& target : all_) {
    if (target->info().name == name) return target;
  }
  std::vector<std::string_view> names;
  names.reserve(all_.size());
  for (const auto& target : all_) names.push_back(target->info().name);
  reject("there is no target '{}'; use one of {}", name, fmt::join(names, ", "));
}

Placement Registry::place_by_device(const KernelOptions& options) const {
  if (options.device && options.device->kind == DeviceKind::external) {
    reject("the device is {}, so its target must be named too", to_string(*options.device));
  }
  const auto asked = [&](const Vendor& vendor) {
    return !options.device || options.device->kind == vendor.device_kind();
  };
  for (const Vendor& vendor : vendors_) {
    if (!asked(vendor)) continue;
    if (Placement gpu = vendor.place(device_index(options)); gpu.context) return gpu;
  }
  if (!options.device || options.device->kind == DeviceKind::cpu) {
    return {cpu_.get(), cpu_->context(std::nullopt)};
  }
  std::vector<std::string_view> reasons;
  for (const Vendor& vendor : vendors_) {
    if (asked(vendor)) reasons.push_back(vendor.why_not());
  }
  fail(ErrorCode::unavailable, "{}", fmt::join(reasons, ". And "));
}

Placement Registry::place(const KernelOptions& options) const {
  if (options.target.empty()) return place_by_device(options);
  Target* target = named(options.target).get();
  if (options.device && options.device->kind != target->info().device_kind) {
    reject("the target {} does not run on {}", options.target, to_string(*options.device));
  }
  try {
    return {target, target->context(device_index(options))};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    return {target, nullptr};
  }
}

std::shared_ptr<Target> Registry::target(const KernelOptions& options) const {
  return named(options.target.empty() ? place(options).target->info().name : options.target);
}

Site Registry::site(const Placement& placement, const KernelOptions& options) const {
  Site site{named(placement.target->info().name), placement.context, {}};
  try {
    if (!site.context) site.target->context(device_index(options));
  } catch (const Error& error) {
    site.why_not = error.what();
  }
  return site;
}

}  // namespace kiln
