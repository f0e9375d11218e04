#pragma once

#include "kiln/c_api.h"
#include "tests/host/support.h"

// C's structs have no default initialisers, and are meant to be filled in part.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace kiln::test {

testing::AssertionResult ok(kiln_status status);

/// The call gave this status, and the last error has each of the words.
testing::AssertionResult gives(kiln_status expected, const Words& words, kiln_status status);

inline testing::AssertionResult refuses(const Words& words, kiln_status status) {
  return gives(KILN_ERROR_INVALID_ARGUMENT, words, status);
}

/// The calls of `pthread_mutex_lock` that `action` makes on this thread.
int locks_in(const std::function<void()>& action);

template <class Struct>
Struct sized(Struct value = {}) {
  value.struct_size = sizeof(Struct);
  return value;
}

/// A handle that is destroyed with its scope.
template <class Handle, void (*Destroy)(Handle*)>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Owned() { Destroy(handle_); }

  operator Handle*() const { return handle_; }

  /// Destroys what it holds, and gives the place for another.
  Handle** renew() {
    Destroy(std::exchange(handle_, nullptr));
    return &handle_;
  }

 private:
  Handle* handle_ = nullptr;
};

using OwnedKernel = Owned<kiln_kernel, kiln_kernel_destroy>;

/// Its kernels keep the shape and the arguments that reach them.
class SpyTarget final : public ExternalTarget {
 public:
  const TargetInfo& info() const override { return info_; }
  std::shared_ptr<Context> context(std::optional<int> /*index*/) override { return device_; }
  std::unique_ptr<ExternalKernel> make_kernel(const Shape& shape, DType dtype,
                                              Context& context) override;
  bool takes_variants() const override { return true; }

  std::pair<Shape, DType> made{};
  Arguments launched;
  Stream stream = nullptr;
  LaunchBounds asked;
  std::function<void()> while_launching;

 private:
  TargetInfo info_{.name = "spy", .device_kind = DeviceKind::cuda};
  std::shared_ptr<Context> device_ = std::make_shared<FakeContext>(0);
};

/// A C runtime that has the fake target and the spy, and keeps its warnings.
class CTest : public HostTest {
 protected:
  CTest() { start({}); }

  /// Replaces the runtime.
  void start(kiln_runtime_options options);
  OwnedKernel get(const kiln_shape& shape, const char* target = "fake");
  kiln_stats stats() const;

  /// On the fake device, each at an address of its own. Nothing reads them.
  kiln_tensor tensor(kiln_dtype dtype, std::initializer_list<std::int64_t> shape);
  kiln_arguments small_arguments();

  const kiln_shape small =
      sized<kiln_shape>({.q_heads = 4, .kv_heads = 2, .head_dim = 64, .dtype = KILN_DTYPE_FP16});
  const kiln_kernel_options on_fake = sized<kiln_kernel_options>({.target = "fake"});
  const std::shared_ptr<FakeTarget> fake = std::make_shared<FakeTarget>();
  const std::shared_ptr<SpyTarget> spy = std::make_shared<SpyTarget>();
  Words warnings;
  Owned<kiln_runtime, kiln_runtime_destroy> runtime;

 private:
  std::uintptr_t address_ = 0;
};

}  // namespace kiln::test
