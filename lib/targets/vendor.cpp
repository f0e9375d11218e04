#include "lib/targets/vendor.h"

#include <algorithm>

#include "base/fail.h"

namespace kiln {

GpuTarget::GpuTarget(TargetInfo info, WorkerCompiler::Setup compiler,
                     std::shared_ptr<Connection> connection)
    : info_(std::move(info)), compiler_(std::move(compiler)), connection_(std::move(connection)) {
  info_.device_kind = connection_->device_kind();
}

std::shared_ptr<Context> GpuTarget::context(std::optional<int> index) {
  const auto own_index = [&](const Connection::View& view) {
    if (const Chip& chip = view.chip(index); chip.name != info_.name) {
      fail(ErrorCode::unavailable, "{} is {}", to_string(view.device(index)), chip.name);
    }
    return view.device(index).index;
  };
  if (!connection_->is_open()) own_index(connection_->look());  // Another chip starts no driver.
  return connection_->context(own_index(connection_->open()));
}

Vendor::Vendor(std::shared_ptr<Connection> connection, const std::vector<const char*>& listed,
               Derive derive)
    : connection_(std::move(connection)), derive_(std::move(derive)) {
  for (const char* name : listed) targets_.push_back(derive_(name));
}

std::shared_ptr<GpuTarget> Vendor::target(std::string_view name) const {
  const auto known = [&] {
    return std::ranges::find_if(targets_, [&](auto& one) { return one->info().name == name; });
  };
  std::unique_lock lock(mutex_);
  if (const auto found = known(); found != targets_.end()) return *found;
  lock.unlock();

  const std::shared_ptr<GpuTarget> derived = derive_(name);
  if (!derived) return nullptr;
  // A chip may have less than its family. If it has more, that goes unused, so that it is served
  // by what was compiled for its name elsewhere.
  if (const Chip* chip = derived->chip()) {
    derived->info_.shared_memory = std::min(derived->info_.shared_memory, chip->shared_memory);
  }
  lock.lock();
  if (const auto found = known(); found != targets_.end()) return *found;
  return targets_.emplace_back(derived);
}

std::shared_ptr<GpuTarget> Vendor::target(const Connection::View& view,
                                          std::optional<int> index) const {
  const std::string& name = view.chip(index).name;
  if (auto found = target(name)) return found;
  fail(ErrorCode::unavailable,
       "{} is {}, which is of no family that Kiln knows; ask for the target 'cpu', or another "
       "device",
       to_string(view.device(index)), name);
}

std::vector<std::shared_ptr<GpuTarget>> Vendor::targets() const {
  const std::lock_guard lock(mutex_);
  return targets_;
}

}  // namespace kiln
