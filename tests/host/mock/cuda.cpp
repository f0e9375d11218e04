// A CUDA driver with one GPU. It is Iluvatar's, which stops at CUDA 10.2, unless KILN_MOCK_CUDA12
// is defined. Calls that the tests do not reach are refused.
#include <cstring>
#include <map>
#include <utility>

#include "tests/host/mock/driver.h"

using namespace kiln::mock;

namespace {

thread_local Thread thread{.device = -1};
thread_local std::vector<int> former_devices;
State state{.thread = []() -> Thread& { return thread; }};
void* const primary = &state;

int shared_limit() { return setting("MOCK_CUDA_SHARED_KIB", 128) << 10; }

}  // namespace

KILN_MOCK State* mock_state() { return &state; }

/// The tests hide a real GPU with -1, so this one is hidden only by the number of another.
KILN_MOCK int cuInit(unsigned flags) {
  if (setting("CUDA_VISIBLE_DEVICES", -1) > 0) return no_device;
  state.started = true;
  return flags == 0 ? ok : invalid_value;
}

KILN_MOCK int cuDriverGetVersion(int* version) {
  *version = setting("MOCK_CUDA_VERSION", 13000);
  return ok;
}

KILN_MOCK int cuGetErrorString(int /*status*/, const char** text) {
  *text = "refused";
  return ok;
}

KILN_MOCK int cuDeviceGetCount(int* count) {
  *count = 1;
  return state.started ? ok : not_initialized;
}

KILN_MOCK int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, "Mock GPU", size);
  return ok;
}

/// By default either maker's has compute capability 8.0, which must not make Iluvatar's an sm_80.
KILN_MOCK int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  const int chip = setting("MOCK_CUDA_CHIP", 80);
  constexpr int processors = 16, major = 75, minor = 76, shared = 97;
  const std::map<int, int> values{
      {processors, 16}, {major, chip / 10}, {minor, chip % 10}, {shared, shared_limit()}};
  *value = values.at(attribute);
  return ok;
}

KILN_MOCK int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  ++state.retained;
  *context = primary;
  return ok;
}

KILN_MOCK int cuCtxGetCurrent(void** context) {
  *context = thread.device == 0 ? primary : nullptr;
  return state.started ? ok : not_initialized;
}

KILN_MOCK int cuCtxGetDevice(int* device) {
  *device = thread.device;
  return thread.device == 0 ? ok : invalid_context;
}

KILN_MOCK int cuCtxPushCurrent_v2(void* context) {
  if (context != primary) return invalid_context;
  former_devices.push_back(std::exchange(thread.device, 0));
  return ok;
}

KILN_MOCK int cuCtxPopCurrent_v2(void** /*context*/) {
  thread.device = former_devices.back();
  former_devices.pop_back();
  return ok;
}

KILN_MOCK int cuModuleLoadData(LoadedModule** module, const char* image) {
  if (thread.device != 0) return invalid_context;
  return std::strncmp(image, "\177ELF", 4) == 0 ? state.load(module, 48 << 10) : invalid_image;
}

KILN_MOCK int cuModuleUnload(LoadedModule* module) { return state.unload(module); }

KILN_MOCK int cuModuleGetFunction(LoadedModule** function, LoadedModule* module, const char* name) {
  module->entry = name;
  *function = module;
  return ok;
}

KILN_MOCK int cuFuncSetAttribute(LoadedModule* function, int attribute, int value) {
  constexpr int max_dynamic_shared_bytes = 8;
  if (attribute != max_dynamic_shared_bytes || value > shared_limit()) return invalid_value;
  function->shared_limit = value;
  return ok;
}

KILN_MOCK int cuLaunchKernel(LoadedModule* function, unsigned x, unsigned y, unsigned z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, void* stream, void** parameters, void** extra) {
  if (parameters == nullptr || parameters[0] == nullptr || extra != nullptr) return invalid_value;
  return state.launch(*function, {x, y, z}, {block_x, block_y, block_z}, shared_bytes, stream);
}

KILN_MOCK int cuStreamIsCapturing(void* stream, int* status) {
  *status = stream != nullptr && stream == state.capturing;
  return ok;
}

KILN_MOCK int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, thread.capture_mode);
  return ok;
}

#define KILN_REFUSED(name) \
  KILN_MOCK int name() { return invalid_value; }

KILN_REFUSED(cuMemAlloc_v2)
KILN_REFUSED(cuMemFree_v2)
KILN_REFUSED(cuMemcpyAsync)
KILN_REFUSED(cuMemsetD8Async)
KILN_REFUSED(cuStreamCreate)
KILN_REFUSED(cuStreamDestroy_v2)
KILN_REFUSED(cuStreamSynchronize)

#ifdef KILN_MOCK_CUDA12

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
};

KILN_MOCK int cuCtxGetId(void* context, unsigned long long* id) {
  *id = 1;
  return context == primary ? ok : invalid_context;
}

KILN_MOCK int cuLaunchKernelEx(const LaunchConfig* config, LoadedModule* function,
                               void** /*parameters*/, void** /*extra*/) {
  return state.launch(*function, config->grid, config->block, config->shared_bytes, config->stream);
}

KILN_REFUSED(cuStreamGetId)
KILN_REFUSED(cuTensorMapEncodeTiled)

#endif
