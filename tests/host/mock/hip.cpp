// A HIP runtime with four GPUs.
#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/host/mock/driver.h"

using namespace kiln::mock;

namespace {

struct Gpu {
  const char* name;
  const char* architecture;
  unsigned elf_flag;  ///< Which marks the code that it runs.
  int processors;
};

constexpr auto gpus = std::to_array<Gpu>({{"Mock MI300X", "gfx942:sramecc+:xnack-", 0x4c, 304},
                                          {"Mock RX 7900", "gfx1100", 0x41, 48},
                                          {"Mock Radeon", "gfx1036", 0x45, 1},
                                          {"Mock RX 580", "gfx803", 0x2a, 36}});

thread_local Thread thread{.device = 0};
State state{.thread = []() -> Thread& { return thread; }};

}  // namespace

KILN_MOCK State* mock_state() { return &state; }

/// As in the real one, other calls start it too.
KILN_MOCK int hipInit(unsigned flags) {
  state.started = true;
  return flags == 0 ? ok : invalid_value;
}

/// Of the HSA runtime, on which the real library depends.
KILN_MOCK int hsa_system_get_info(int /*attribute*/, void* /*value*/) {
  return state.started ? 0 : 0x100b;
}

KILN_MOCK int hipRuntimeGetVersion(int* version) {
  *version = 60342134;
  return hipInit(0);
}

KILN_MOCK int hipGetLastError() { return ok; }

KILN_MOCK const char* hipGetErrorString(int /*status*/) { return "refused by the mock"; }

KILN_MOCK int hipGetDeviceCount(int* count) {
  *count = int(gpus.size());
  return hipInit(0);
}

KILN_MOCK int hipGetDevice(int* device) {
  *device = thread.device;
  return hipInit(0);
}

KILN_MOCK int hipSetDevice(int device) {
  thread.device = device;
  return hipInit(0);
}

/// The size and offsets are those of `hipDeviceProp_t`.
KILN_MOCK int hipGetDevicePropertiesR0600(char* properties, int device) {
  const Gpu& gpu = gpus.at(device);
  std::memset(properties, 0, 1472);
  std::strcpy(properties, gpu.name);
  constexpr std::size_t shared_bytes = 64 << 10;
  std::memcpy(properties + 296, &shared_bytes, sizeof shared_bytes);
  std::memcpy(properties + 388, &gpu.processors, sizeof gpu.processors);
  std::strcpy(properties + 1160, gpu.architecture);
  return ok;
}

KILN_MOCK int hipModuleLoadData(LoadedModule** module, const void* image) {
  Elf64_Ehdr file{};
  std::memcpy(&file, image, sizeof file);
  if (file.e_machine != EM_AMDGPU || (file.e_flags & 0xff) != gpus.at(thread.device).elf_flag) {
    return invalid_image;
  }
  return state.load(module, 64 << 10);
}

KILN_MOCK int hipModuleUnload(LoadedModule* module) { return state.unload(module); }

KILN_MOCK int hipModuleGetFunction(LoadedModule** function, LoadedModule* module,
                                   const char* name) {
  module->entry = name;
  *function = module;
  return ok;
}

KILN_MOCK int hipModuleLaunchKernel(LoadedModule* function, unsigned x, unsigned y, unsigned z,
                                    unsigned block_x, unsigned block_y, unsigned block_z,
                                    unsigned shared_bytes, void* stream, void** parameters,
                                    void** extra) {
  if (parameters == nullptr || parameters[0] == nullptr || extra != nullptr) return invalid_value;
  for (const auto& [blocks, threads] : {std::pair{x, block_x}, {y, block_y}, {z, block_z}}) {
    if (std::uint64_t{blocks} * threads > UINT32_MAX) return invalid_value;
  }
  return state.launch(*function, {x, y, z}, {block_x, block_y, block_z}, shared_bytes, stream);
}

KILN_MOCK int hipMalloc(void** memory, std::size_t bytes) {
  if (state.must_not_wait()) return breaks_capture;
  ++state.allocations;
  *memory = std::malloc(bytes);
  return ok;
}

KILN_MOCK int hipFree(void* memory) {
  if (state.must_not_wait()) return breaks_capture;
  --state.allocations;
  std::free(memory);
  return ok;
}

KILN_MOCK int hipMemcpyAsync(void* to, const void* from, std::size_t bytes, int kind,
                             void* /*stream*/) {
  constexpr int by_address = 4;
  if (kind != by_address) return invalid_value;
  std::memcpy(to, from, bytes);
  return ok;
}

KILN_MOCK int hipStreamSynchronize(void* stream) {
  return stream != nullptr && stream == state.capturing ? breaks_capture : ok;
}

KILN_MOCK int hipStreamIsCapturing(void* stream, int* status) {
  *status = stream != nullptr && stream == state.capturing;
  return ok;
}

KILN_MOCK int hipThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, thread.capture_mode);
  return ok;
}
