#include "lib/runtime/registry.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/targets/cpu.h"

namespace kiln {
namespace {

std::optional<int> device_index(const KernelOptions& options) {
  return options.device ? std::optional(options.device->index) : std::nullopt;
}

std::shared_ptr<Target> find_target(std::span<const std::shared_ptr<Target>> targets,
                                    std::string_view name) {
  for (const auto& target : targets) {
    if (target->info().name == name) return target;
  }
  return nullptr;
}

}  // namespace

Registry::Registry(const RuntimeOptions& options)
    : cpu_(make_cpu_target(options)),
      vendors_{nvidia_vendor(options), amd_vendor(options), iluvatar_vendor(options)},
      fixed_{cpu_} {
  for (const Vendor& vendor : vendors_) {
    std::ranges::copy(vendor.targets(), std::back_inserter(fixed_));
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
  if (find_target(fixed_, name)) reject("there is already a target '{}'", name);
  fixed_.push_back(std::move(target));
}

std::vector<std::shared_ptr<Target>> Registry::all() const {
  std::unique_lock lock(mutex_);
  std::vector<std::shared_ptr<Target>> targets = fixed_;
  lock.unlock();
  for (const Vendor& vendor : vendors_) {
    for (const Chip& chip : vendor.connection().look().chips) vendor.target(chip.name);
    for (const auto& target : vendor.targets()) {
      if (!find_target(targets, target->info().name)) targets.push_back(target);
    }
  }
  return targets;
}

bool Registry::is_built_in(const Target& target) const {
  const auto is_it = [&](const auto& one) { return one.get() == &target; };
  return is_it(cpu_) || std::ranges::any_of(vendors_, [&](const Vendor& vendor) {
           return std::ranges::any_of(vendor.targets(), is_it);
         });
}

std::shared_ptr<Target> Registry::named(std::string_view name) const {
  std::unique_lock lock(mutex_);
  if (auto target = find_target(fixed_, name)) return target;
  lock.unlock();
  for (const Vendor& vendor : vendors_) {
    if (auto target = vendor.target(name)) return target;
  }
  lock.lock();
  std::vector<std::string_view> names;
  names.reserve(fixed_.size());
  for (const auto& target : fixed_) names.push_back(target->info().name);
  reject("there is no target '{}'; use one of {}, or another GPU's name, such as sm_110 or gfx950",
         name, fmt::join(names, ", "));
}

std::shared_ptr<Target> Registry::of_device(const KernelOptions& options,
                                            Connection::View (Connection::*ask)()) const {
  if (options.device && options.device->kind == DeviceKind::external) {
    reject("the device is {}, so its target must be named too", to_string(*options.device));
  }
  const auto asked = [&](const Vendor& vendor) {
    return !options.device || options.device->kind == vendor.connection().device_kind();
  };
  for (const Vendor& vendor : vendors_) {
    if (!asked(vendor)) continue;
    const Connection::View view = std::invoke(ask, vendor.connection());
    if (view.why_not.empty()) return vendor.target(view, device_index(options));
  }
  if (!options.device || options.device->kind == DeviceKind::cpu) return cpu_;
  std::vector<std::string_view> reasons;
  for (const Vendor& vendor : vendors_) {
    if (asked(vendor)) reasons.push_back(std::invoke(ask, vendor.connection()).why_not);
  }
  fail(ErrorCode::unavailable, "{}", fmt::join(reasons, ". And "));
}

Placement Registry::place(const KernelOptions& options) const {
  if (options.target.empty()) {
    const std::shared_ptr<Target> target = of_device(options, &Connection::open);
    return {target, target->context(device_index(options))};
  }
  const std::shared_ptr<Target> target = named(options.target);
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
  return options.target.empty() ? of_device(options, &Connection::look) : named(options.target);
}

Site Registry::site(const Placement& placement, const KernelOptions& options) {
  Site site{placement.target, placement.context, {}};
  try {
    if (!site.context) site.target->context(device_index(options));
  } catch (const Error& error) {
    site.why_not = error.what();
  }
  return site;
}

}  // namespace kiln
