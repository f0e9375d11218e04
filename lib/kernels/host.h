// The host's side of a kernel. Each file of this folder that defines a `KernelHost` holds all of
// it, and list.cpp has a line for each. The selector and the launcher know only this interface.
#pragma once

#include <bit>
#include <cstddef>
#include <new>

#include "base/fail.h"
#include "kiln/custom.h"
#include "lib/kernels/choice.h"
#include "lib/shape/problem.h"
#include "lib/targets/site.h"
#include "schedule/plan.h"

namespace kiln {

using device::ceil_div;

/// What a kernel is asked to do.
struct Request {
  const Problem& problem;
  const TargetInfo& target;
  Phase phase;
  Choice choice;
  const Selection& chosen;  ///< For the phases that are listed before this one.
};

/// Hands out the parts of a workspace, and so adds up its size. It never touches them.
class WorkspaceLayout {
 public:
  explicit WorkspaceLayout(void* start = nullptr, std::size_t alignment = 256)
      : alignment_(alignment),
        start_(device::round_up(reinterpret_cast<std::uintptr_t>(start), alignment)) {}

  /// Room for `count` items of `each` bytes. Null if that is none.
  template <class T = void>
  T* take(std::size_t count, std::size_t each) {
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(count, each, &bytes) || bytes >> 60 != 0) {
      reject("the workspace would be over 2^60 bytes; split the batch");
    }
    const std::uintptr_t part =
        start_ + std::exchange(end_, end_ + device::round_up(bytes, alignment_));
    return bytes == 0 ? nullptr : std::bit_cast<T*>(part);
  }

  /// With room to align a workspace that starts anywhere.
  std::size_t size() const { return end_ == 0 ? 0 : end_ + alignment_; }

 private:
  std::size_t alignment_;
  std::uintptr_t start_;
  std::size_t end_ = 0;
};

/// Any launch within some bounds.
struct Sizing {
  const Problem& problem;
  const Selection& kernels;
  const Site& site;
  LaunchBounds bounds;
  WorkspaceLayout workspace;

  const KernelSpec& prefill() const { return *find_phase(kernels, Phase::prefill); }
  /// That the device runs at once.
  int blocks_of(const KernelSpec& spec) const {
    return spec.blocks_per_processor * site.require_context()->processors();
  }
};

/// One launch, whose arguments are valid, and whose bounds are its exact extents.
struct Launch : Sizing {
  const Arguments& arguments;
  device::Params params;
  std::size_t room;  ///< Of the caller's workspace. A kernel that can do with less does.
  Stream stream;
  const Schedule* schedule;  ///< That it follows, or fills. May be null.

  // As lib/kernels/division.h settles them.
  bool prefills = true;
  std::int64_t queued_partials = 0;  ///< The most partial results of the prefill, in queries.
  device::Planning planning{};       ///< It has no runs unless the plan is made on the device.

  bool decodes() const { return params.decode.max_queries > 0; }
  bool plans() const { return planning.runs != nullptr && schedule == nullptr; }
};

/// A launch that has none does nothing, and needs no workspace.
inline bool has_queries(const LaunchBounds& bounds) {
  return bounds.q_tokens > 0 && bounds.batch > 0;
}

/// What a stage queues: its entry's one parameter, and a block for each (x, y). z stays free, for
/// an axis that is too long to fold into.
class Command {
 public:
  Command() {}  // NOLINT(modernize-use-equals-default): its bytes must not be cleared.

  /// Makes the arguments, which start as `from`.
  template <class KernelArguments, class... From>
  KernelArguments& set(std::int64_t x, std::int64_t y, const From&... from) {
    static_assert(sizeof(KernelArguments) <= sizeof(bytes_) &&
                  std::is_trivially_destructible_v<KernelArguments>);
    auto* made = new (bytes_.data()) KernelArguments{from...};
    grid.extent = {x, y, 1};
    map = &made->grid;
    return *made;
  }

  const void* arguments() const { return bytes_.data(); }

  CustomGrid grid;
  GridMap* map = nullptr;  ///< Within the arguments. Null if the stage has nothing to do.

 private:
  alignas(64) std::array<std::byte, 4096> bytes_;
};

/// Only `configure` and `bind` are needed. Those of a launch allocate nothing unless they throw.
struct KernelHost {
  std::string_view name;  ///< As `KernelOptions` forces it.

  /// Why it cannot serve the request; empty if it can.
  std::string_view (*objection)(const Request&) = nullptr;
  /// Its `Config`. If even the smallest tiling needs more shared memory than there is, it gives
  /// that.
  KernelSpec (*configure)(const Request&);

  /// Takes the most workspace that a launch within the bounds can need.
  void (*reserve)(const KernelSpec&, Sizing&) = nullptr;
  /// Takes the workspace that this launch needs, and tells the later stages through its `params`.
  void (*plan)(const KernelSpec&, Launch&) = nullptr;
  /// Sets its geometry and arguments, unless it has no part in this launch. Every stage has
  /// planned, and none is queued yet, so this may still throw.
  void (*bind)(const KernelSpec&, const Launch&, Command&);
};

}  // namespace kiln
