// What the mocks of the GPU drivers share. They run no kernel: they refuse what the real ones do,
// and keep a record for the test.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#define KILN_MOCK extern "C" __attribute__((visibility("default")))

namespace kiln::mock {

/// HIP numbers these as CUDA does.
enum Status : std::uint16_t {
  ok = 0,
  invalid_value = 1,
  not_initialized = 3,
  no_device = 100,
  invalid_image = 200,
  invalid_context = 201,
  breaks_capture = 900,
};

/// A test sets a mock up through the environment, which reaches the copy in a worker too.
inline int setting(const char* variable, int usual) {
  const char* value = std::getenv(variable);
  return value != nullptr ? int(std::strtol(value, nullptr, 10)) : usual;
}

struct Launch {
  std::string entry;
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
  int device;
};

struct LoadedModule {
  int device;
  std::string entry{};
  unsigned shared_limit = 0;
};

/// What a driver keeps for each thread. A new thread inherits none of it.
struct Thread {
  int device;  ///< The current one; -1 if there is none.
  int capture_mode = 0;
};

/// The test finds it through the function `mock_state`. Any thread may call the driver.
struct State {
  Thread& (*thread)();  ///< The caller's. A pointer, so that the test reaches the mock's copy.
  std::atomic<bool> started = false;
  std::atomic<int> retained = 0;  ///< Primary contexts.
  std::atomic<int> modules = 0, allocations = 0;
  std::atomic<void*> capturing = nullptr;  ///< The stream that a graph is recording.
  std::mutex mutex{};                      ///< Over the records below.
  std::vector<int> loaded_on{};            ///< The device of each load.
  std::vector<Launch> launches{};

  /// Whether a call that may wait for the device would end a capture.
  bool must_not_wait() const { return capturing != nullptr && thread().capture_mode != 2; }

  Status load(LoadedModule** module, unsigned shared_limit) {
    if (must_not_wait()) return breaks_capture;
    *module = new LoadedModule{thread().device, {}, shared_limit};
    ++modules;
    const std::lock_guard lock(mutex);
    loaded_on.push_back(thread().device);
    return ok;
  }

  Status unload(const LoadedModule* module) {
    if (must_not_wait()) return breaks_capture;
    delete module;
    --modules;
    return ok;
  }

  Status launch(const LoadedModule& module, std::array<unsigned, 3> grid,
                std::array<unsigned, 3> block, unsigned shared_bytes, void* stream) {
    if (module.device != thread().device) return invalid_context;
    const auto [x, y, z] = grid;
    if (x == 0 || y == 0 || z == 0 || x > INT32_MAX || y > 65535 || z > 65535 ||
        block[0] * block[1] * block[2] > 1024 || shared_bytes > module.shared_limit) {
      return invalid_value;
    }
    const std::lock_guard lock(mutex);
    launches.push_back({module.entry, grid, block, shared_bytes, stream, module.device});
    return ok;
  }
};

}  // namespace kiln::mock
