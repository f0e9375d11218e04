#include "lib/targets/cuda/context.h"

#include <algorithm>
#include <atomic>

namespace kiln::cuda {

/// Makes the context current for a scope, and leaves the thread as it found it.
class CudaContext::Current {
 public:
  explicit Current(const CudaContext& context) : driver_(context.driver_) {
    if (!context.alive()) {
      fail(ErrorCode::driver,
           "the CUDA context was destroyed, or its device reset; get the kernel again");
    }
    Handle current = nullptr;
    driver_.current_context(&current);
    pushed_ = current != context.handle_;
    if (pushed_) driver_.push_context(context.handle_);
  }
  ~Current() {
    if (pushed_) driver_.pop_context.status(nullptr);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

  /// For destructors, which must not throw, and may run after the driver has shut down.
  template <class Release>
  static void release(const CudaContext& context, Release release) noexcept {
    const Driver& driver = context.driver_;
    if (!context.alive() || driver.push_context.status(context.handle_) != 0) return;
    const BesideCapture beside(driver);
    release(driver);
    driver.pop_context.status(nullptr);
  }

 private:
  const Driver& driver_;
  bool pushed_;
};

class CudaContext::CudaModule final : public Module {
 public:
  CudaModule(std::shared_ptr<CudaContext> context, const Binary& binary)
      : context_(std::move(context)) {
    context_->driver_.load_module(&module_, binary.code.data());
  }

  ~CudaModule() override {
    // A graph holds no reference, and may be replayed after every `Kernel` is gone.
    if (captured_) return;
    Current::release(*context_,
                     [&](const Driver& driver) { driver.unload_module.status(module_); });
  }

  void bind(const std::string& entry, int shared_bytes) {
    context_->driver_.module_function(&function_, module_, entry.c_str());
    context_->driver_.set_function_attribute(function_, max_dynamic_shared_bytes, shared_bytes);
  }

  void launch(const LaunchGeometry& geometry, const void* arguments, Stream stream) const override {
    const Driver& driver = context_->driver_;
    const auto [x, y, z] = geometry.grid;
    const Current current(*context_);
    if (is_capturing(driver, stream)) captured_ = true;
    if (!driver.cuda12) {
      driver.launch(function_, x, y, z, geometry.threads, 1, 1, geometry.shared_bytes, stream,
                    &arguments, nullptr);
      return;
    }
    // Both came with sm_90. PDL matches vendor/nvidia/pdl.h.
    const std::array attributes{
        LaunchAttribute{LaunchAttribute::pdl, {1}},
        LaunchAttribute{LaunchAttribute::cluster_dimension, {geometry.cluster, 1, 1}}};
    const unsigned count = geometry.cluster > 1 ? 2 : context_->architecture_ >= 90 ? 1 : 0;
    const LaunchConfig config{{unsigned(x), unsigned(y), unsigned(z)},
                              {unsigned(geometry.threads), 1, 1},
                              unsigned(geometry.shared_bytes),
                              stream,
                              attributes.data(),
                              count};
    driver.cuda12->launch(&config, function_, &arguments, nullptr);
  }

 private:
  std::shared_ptr<CudaContext> context_;
  Handle module_ = nullptr, function_ = nullptr;
  mutable std::atomic<bool> captured_ = false;
};

CudaContext::CudaContext(const Driver& driver, Handle handle, unsigned long long id)
    : driver_(driver), handle_(handle), id_(id) {
  const Current current(*this);
  driver.context_device(&index_);
  processors_ = driver.attribute(processor_count, index_);
  architecture_ = driver.architecture(index_);
  if (architecture_ == 90) create_tile_counters();
}

void CudaContext::create_tile_counters() {
  const BesideCapture beside(driver_);
  void* memory = nullptr;  // Goes with the context.
  driver_.allocate(&memory, TileCounters::bytes);
  // A stream of its own neither waits for the program's work nor joins its capture.
  constexpr unsigned non_blocking = 1;
  Handle stream = nullptr;
  driver_.create_stream(&stream, non_blocking);
  driver_.fill(memory, 0, TileCounters::bytes, stream);
  driver_.synchronize(stream);
  driver_.destroy_stream(stream);
  counters_ = std::make_unique<TileCounters>(memory);
}

bool CudaContext::alive() const { return driver_.identify(handle_) == id_; }

std::string CudaContext::model() const {
  std::array<char, 256> name{};
  driver_.device_name(name.data(), int(name.size()), index_);
  return name.data();
}

std::shared_ptr<Module> CudaContext::load(const std::string& entry, const Binary& binary) {
  const Current current(*this);
  const BesideCapture beside(driver_);
  auto module = std::make_shared<CudaModule>(shared_from_this(), binary);
  module->bind(entry, binary.resources.shared_bytes);
  return module;
}

std::shared_ptr<void> CudaContext::allocate(std::size_t bytes) {
  const Current current(*this);
  void* memory = nullptr;
  driver_.allocate(&memory, std::max<std::size_t>(bytes, 1));
  return {memory, [context = shared_from_this()](void* pointer) {
            Current::release(*context, [&](const Driver& driver) { driver.free.status(pointer); });
          }};
}

void CudaContext::copy(void* to, const void* from, std::size_t bytes, Stream stream) {
  const Current current(*this);
  if (bytes != 0) driver_.copy(to, from, bytes, stream);
  driver_.synchronize(stream);
}

void CudaContext::synchronize(Stream stream) {
  const Current current(*this);
  driver_.synchronize(stream);
}

bool CudaContext::capturing(Stream stream) {
  const Current current(*this);
  return is_capturing(driver_, stream);
}

void CudaContext::encode(device::hopper::TensorMap& map, const void* data, int element_bytes,
                         std::span<const TensorMapAxis> axes) const {
  constexpr int uint8 = 0, uint16 = 1, no_interleave = 0, swizzle_128 = 3, promote_128 = 2;
  constexpr int fill_zeros = 0;
  constexpr std::array<std::uint32_t, 5> every_element{1, 1, 1, 1, 1};
  std::array<std::uint64_t, 5> extents{}, strides{};
  std::array<std::uint32_t, 5> box{};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    extents[i] = axes[i].extent;
    strides[i] = axes[i].stride * element_bytes;
    box[i] = axes[i].box;
  }
  const Current current(*this);
  driver_.cuda12->encode_tensor_map(&map, element_bytes == 1 ? uint8 : uint16, axes.size(), data,
                                    extents.data(), strides.data() + 1, box.data(),
                                    every_element.data(), no_interleave, swizzle_128, promote_128,
                                    fill_zeros);
}

TileCounters::Counter* CudaContext::tile_counter(Stream stream) {
  const Current current(*this);
  if (is_capturing(driver_, stream)) return counters_->of_captured_launch();
  unsigned long long id = 0;
  driver_.cuda12->stream_id(stream, &id);
  return counters_->of_stream(id);
}

}  // namespace kiln::cuda
