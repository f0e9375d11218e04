// The part of the CUDA driver's interface that Kiln calls, so that a build needs no toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/compile/chip.h"
#include "lib/targets/driver_library.h"

namespace kiln::cuda {

using Handle = DriverHandle;

/// Iluvatar's driver has the interface of CUDA 10.2.
enum class Maker : std::uint8_t { nvidia, iluvatar };

enum DeviceAttribute : std::uint8_t {
  processor_count = 16,
  major_version = 75,
  minor_version = 76,
  most_shared_bytes = 97,
};

inline constexpr int max_dynamic_shared_bytes = 8;  ///< Of a function.

struct LaunchAttribute {
  static constexpr int cluster_dimension = 4, pdl = 6;

  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

class Driver final : public DriverLibrary {
 public:
  /// Starts it. Throws if the library is too old, or sees no GPU.
  Driver(const std::string& path, Maker maker);

  std::vector<Chip> chips() const;
  int attribute(DeviceAttribute which, int device) const;
  /// 90 for sm_90, and 0 if the GPU is not NVIDIA's.
  int architecture(int device) const;

  /// Nothing for a context that was destroyed. Before CUDA 12 there is only its address to go by.
  std::optional<unsigned long long> identify(Handle context) const;

  Call<unsigned> init{this, "cuInit"};
  Call<int*> version{this, "cuDriverGetVersion"};
  Call<int, const char**> error_string{this, "cuGetErrorString"};
  Call<int*> device_count{this, "cuDeviceGetCount"};
  Call<char*, int, int> device_name{this, "cuDeviceGetName"};
  Call<int*, int, int> device_attribute{this, "cuDeviceGetAttribute"};

  Call<Handle*, int> retain_primary_context{this, "cuDevicePrimaryCtxRetain"};
  Call<Handle*> current_context{this, "cuCtxGetCurrent"};
  Call<int*> context_device{this, "cuCtxGetDevice"};
  Call<Handle> push_context{this, "cuCtxPushCurrent_v2"};
  Call<Handle*> pop_context{this, "cuCtxPopCurrent_v2"};

  Call<Handle*, const void*> load_module{this, "cuModuleLoadData"};
  Call<Handle> unload_module{this, "cuModuleUnload"};
  Call<Handle*, Handle, const char*> module_function{this, "cuModuleGetFunction"};
  Call<Handle, int, int> set_function_attribute{this, "cuFuncSetAttribute"};
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
       const void**, void**>
      launch{this, "cuLaunchKernel"};

  Call<void**, std::size_t> allocate{this, "cuMemAlloc_v2"};
  Call<void*> free{this, "cuMemFree_v2"};
  Call<void*, const void*, std::size_t, Handle> copy{this, "cuMemcpyAsync"};
  Call<void*, unsigned char, std::size_t, Handle> fill{this, "cuMemsetD8Async"};

  Call<Handle*, unsigned> create_stream{this, "cuStreamCreate"};
  Call<Handle> destroy_stream{this, "cuStreamDestroy_v2"};
  Call<Handle> synchronize{this, "cuStreamSynchronize"};
  Call<Handle, int*> capture_status{this, "cuStreamIsCapturing"};
  Call<int*> exchange_capture_mode{this, "cuThreadExchangeStreamCaptureMode"};

  struct Cuda12 {
    const DriverLibrary* driver;
    Call<Handle, unsigned long long*> context_id{driver, "cuCtxGetId"};
    Call<Handle, unsigned long long*> stream_id{driver, "cuStreamGetId"};
    Call<const LaunchConfig*, Handle, const void**, void**> launch{driver, "cuLaunchKernelEx"};
    Call<void*, int, unsigned, const void*, const std::uint64_t*, const std::uint64_t*,
         const std::uint32_t*, const std::uint32_t*, int, int, int, int>
        encode_tensor_map{driver, "cuTensorMapEncodeTiled"};
  };
  std::optional<Cuda12> cuda12;  ///< In NVIDIA's alone.

 private:
  std::string describe(int status) const override;
};

}  // namespace kiln::cuda
