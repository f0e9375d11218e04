// The part of the HIP runtime's interface that Kiln calls, so that a build needs no ROCm.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "base/text.h"
#include "lib/compile/chip.h"
#include "lib/targets/driver_library.h"

namespace kiln::hip {

using Handle = DriverHandle;

/// `hipDeviceProp_t` of ROCm 6, whose layout the suffix of its getter fixes.
struct alignas(8) Properties {
  std::array<char, 256> name;
  std::array<std::byte, 40> before_shared_memory;
  std::size_t shared_memory;
  std::array<std::byte, 84> before_processors;
  int processors;
  std::array<std::byte, 768> before_architecture;
  std::array<char, 256> architecture;  ///< With features, as in "gfx942:sramecc+:xnack-".
  std::array<std::byte, 56> rest;
};

/// The direction of a copy follows from its addresses.
inline constexpr int copy_default = 4;

class Driver final : public DriverLibrary {
 public:
  explicit Driver(const std::string& path) : DriverLibrary(path) { init(0); }

  std::vector<Chip> chips() const {
    int count = 0, number = 0;
    device_count(&count);
    version(&number);
    std::vector<Chip> all;
    for (int i = 0; i < count; ++i) {
      Properties gpu{};
      properties(&gpu, i);
      all.push_back({std::string(cut(gpu.architecture.data(), ':').first), int(gpu.shared_memory),
                     fmt::format("HIP {}.{}", number / 10'000'000, number / 100'000 % 100)});
    }
    return all;
  }

  Call<unsigned> init{this, "hipInit"};
  Call<int*> version{this, "hipRuntimeGetVersion"};
  Call<int*> device_count{this, "hipGetDeviceCount"};
  Call<int*> current_device{this, "hipGetDevice"};
  Call<int> set_device{this, "hipSetDevice"};
  Call<Properties*, int> properties{this, "hipGetDevicePropertiesR0600"};

  Call<Handle*, const void*> load_module{this, "hipModuleLoadData"};
  Call<Handle> unload_module{this, "hipModuleUnload"};
  Call<Handle*, Handle, const char*> module_function{this, "hipModuleGetFunction"};
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
       const void**, void**>
      launch{this, "hipModuleLaunchKernel"};

  Call<void**, std::size_t> allocate{this, "hipMalloc"};
  Call<void*> free{this, "hipFree"};
  Call<void*, const void*, std::size_t, int, Handle> copy{this, "hipMemcpyAsync"};

  Call<Handle> synchronize{this, "hipStreamSynchronize"};
  Call<Handle, int*> capture_status{this, "hipStreamIsCapturing"};
  Call<int*> exchange_capture_mode{this, "hipThreadExchangeStreamCaptureMode"};

 private:
  std::string describe(int status) const override {
    // Left in place, the error would be blamed on the program's next launch.
    library().find<int()>("hipGetLastError")();
    return fmt::format("{} (HIP error {})",
                       library().find<const char*(int)>("hipGetErrorString")(status), status);
  }
};

}  // namespace kiln::hip
