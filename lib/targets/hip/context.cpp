#include "lib/targets/hip/context.h"

#include <algorithm>
#include <atomic>

#include "lib/targets/hip/driver.h"

namespace kiln::hip {
namespace {

struct Gpu {
  const Driver& driver;
  int index;
};

/// Makes a GPU current for a scope, and leaves the thread as it found it.
class OnGpu {
 public:
  explicit OnGpu(const Gpu& gpu) : gpu_(gpu) {
    gpu.driver.current_device(&former_);
    if (former_ != gpu.index) gpu.driver.set_device(gpu.index);
  }
  ~OnGpu() {
    if (former_ != gpu_.index) gpu_.driver.set_device.status(former_);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;

 private:
  Gpu gpu_;
  int former_ = 0;
};

/// For destructors, which must not throw, and may run after the runtime has shut down.
void release(const Gpu& gpu, const Driver::Call<void*>& destroy, void* object) noexcept {
  try {
    const OnGpu current(gpu);
    const BesideCapture beside(gpu.driver);
    destroy(object);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the object goes with the process.
  }
}

class HipModule final : public Module {
 public:
  HipModule(const Gpu& gpu, std::string code) : gpu_(gpu), code_(std::move(code)) {
    gpu.driver.load_module(&module_, code_.data());
  }

  ~HipModule() override {
    // A graph holds no reference, and may be replayed after every `Kernel` is gone.
    if (!captured_) release(gpu_, gpu_.driver.unload_module, module_);
  }

  void bind(const std::string& entry) {
    gpu_.driver.module_function(&function_, module_, entry.c_str());
  }

  void launch(const LaunchGeometry& geometry, const void* arguments, Stream stream) const override {
    const OnGpu current(gpu_);
    if (is_capturing(gpu_.driver, stream)) captured_ = true;
    const auto [x, y, z] = geometry.grid;
    gpu_.driver.launch(function_, x, y, z, geometry.threads, 1, 1, geometry.shared_bytes, stream,
                       &arguments, nullptr);
  }

 private:
  Gpu gpu_;
  std::string code_;  ///< HIP does not promise to copy it.
  Handle module_ = nullptr, function_ = nullptr;
  mutable std::atomic<bool> captured_ = false;
};

class HipContext final : public Context {
 public:
  explicit HipContext(const Gpu& gpu) : gpu_(gpu) {
    gpu.driver.properties(&properties_, gpu.index);
  }

  Device device() const override { return {DeviceKind::hip, gpu_.index}; }
  std::string model() const override { return properties_.name.data(); }
  int processors() const override { return properties_.processors; }

  std::shared_ptr<Module> load(const std::string& entry, const Binary& binary) override {
    const OnGpu current(gpu_);
    const BesideCapture beside(gpu_.driver);
    auto module = std::make_shared<HipModule>(gpu_, binary.code);
    module->bind(entry);
    return module;
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const OnGpu current(gpu_);
    void* memory = nullptr;
    gpu_.driver.allocate(&memory, std::max<std::size_t>(bytes, 1));
    return {memory, [gpu = gpu_](void* pointer) { release(gpu, gpu.driver.free, pointer); }};
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    const OnGpu current(gpu_);
    if (bytes != 0) gpu_.driver.copy(to, from, bytes, copy_default, stream);
    gpu_.driver.synchronize(stream);
  }

  void synchronize(Stream stream) override {
    const OnGpu current(gpu_);
    gpu_.driver.synchronize(stream);
  }

  bool capturing(Stream stream) override {
    const OnGpu current(gpu_);
    return is_capturing(gpu_.driver, stream);
  }

 private:
  Gpu gpu_;
  Properties properties_{};
};

class Devices final : public Gpus {
 public:
  explicit Devices(const std::string& library) : driver_(library) {
    for (int index = 0; index < std::ssize(chips_); ++index) {
      contexts_.push_back(std::make_shared<HipContext>(Gpu{driver_, index}));
    }
  }

  std::span<const Chip> chips() const override { return chips_; }
  std::shared_ptr<Context> context(int index) override { return contexts_[index]; }

  int current() const override {
    int index = 0;
    driver_.current_device(&index);
    return index;
  }

 private:
  const Driver driver_;
  const std::vector<Chip> chips_ = driver_.chips();
  std::vector<std::shared_ptr<Context>> contexts_;
};

}  // namespace

bool started(const std::string& library) {
  void* const loaded = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (loaded == nullptr) return false;
  dlclose(loaded);
  // Any call of HIP's would start it, so the HSA runtime beneath it is asked.
  constexpr int major_version = 0, not_initialized = 0x100b;
  std::uint16_t answer = 0;
  return SharedLibrary(library, ErrorCode::unavailable)
             .find<int(int, void*)>("hsa_system_get_info")(major_version, &answer) !=
         not_initialized;
}

Gpus& start(const std::string& library) { return open_driver<Devices>(library); }

}  // namespace kiln::hip
