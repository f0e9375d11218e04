#include "tests/conformance/hopper.h"

#include "base/environment.h"
#include "tests/emulator/target.h"

namespace kiln::test {

std::optional<Backend> emulated_hopper() {
  if (environment("KILN_TEST_HOPPER").empty()) return std::nullopt;
  static const Backend backend = [] {
    const std::string name = "emulated_hopper";
    // Short y and z, as the other emulated targets have.
    const GridLimits grid{{INT32_MAX, 63, 63}, INT64_MAX};
    runtime().add_target(emulator::make_hopper_target(name, grid, runtime()));
    return Backend{name, {.target = name, .prefill = "hopper", .decode = "tile"}, true};
  }();
  return backend;
}

}  // namespace kiln::test
