#pragma once

#include "base/shared_library.h"
#include "tests/host/mock/driver.h"
#include "tests/host/support.h"

namespace kiln::test {

inline const fs::path mocks = KILN_MOCKS;
inline const fs::path hip_runtime = mocks / "rocm/lib/libamdhip64.so.6";
inline const fs::path corex_driver = mocks / "corex/lib/libcuda.so.1";
inline const fs::path nvidia_driver = mocks / "nvidia/lib/libcuda.so.1";

inline constexpr Device first_amd{DeviceKind::hip, 0}, second_amd{DeviceKind::hip, 1};

/// Hides the machine's own GPUs. The mocks do not heed that.
class MockedMachine : public HostTest {
 protected:
  MockedMachine() {
    set_variable("CUDA_VISIBLE_DEVICES", "-1");
    set_variable("HIP_VISIBLE_DEVICES", "-1");
    set_variable("KILN_COREX", root / "absent");
  }

  /// Runs `body` in a process that has loaded a mock, since a driver is never unloaded.
  static void with_mock(const fs::path& file, const std::function<void(mock::State&)>& body) {
    const auto child = [&] {
      const SharedLibrary library(file, ErrorCode::unavailable);
      body(*library.find<mock::State*()>("mock_state")());
      return int(HasFailure());
    };
    EXPECT_EQ(in_processes(1, child), std::vector{0});
  }
};

}  // namespace kiln::test
