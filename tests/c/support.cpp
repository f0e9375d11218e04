#include "tests/c/support.h"

#include <dlfcn.h>
#include <pthread.h>

#include "lib/c/handles.h"

namespace {

thread_local int locks = 0;

}  // namespace

// This stands before the C library's for the whole process, libkiln included. ThreadSanitizer calls
// it while starting, when it can take neither instrumented code nor the guard of a static.
extern "C" [[gnu::visibility("default"), gnu::no_sanitize("thread")]] int pthread_mutex_lock(
    pthread_mutex_t* mutex) noexcept {
  using Lock = int (*)(pthread_mutex_t*);
  thread_local Lock next = nullptr;
  if (next == nullptr) next = reinterpret_cast<Lock>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++locks;
  return next(mutex);
}

namespace kiln::test {

testing::AssertionResult gives(kiln_status expected, const Words& words, kiln_status status) {
  if (status == expected) return mentions(kiln_last_error(), words);
  return testing::AssertionFailure()
         << "the status is " << kiln_status_name(status) << ", not " << kiln_status_name(expected)
         << "; the last error is: " << kiln_last_error();
}

testing::AssertionResult ok(kiln_status status) { return gives(KILN_OK, {}, status); }

int locks_in(const std::function<void()>& action) {
  const int before = locks;
  action();
  return locks - before;
}

std::unique_ptr<ExternalKernel> SpyTarget::make_kernel(const Shape& shape, DType dtype,
                                                       Context& /*context*/) {
  struct Spy final : ExternalKernel {
    explicit Spy(SpyTarget& owner) : target(owner) {}

    void launch(const Arguments& arguments, Stream stream) const override {
      target.launched = arguments;
      target.stream = stream;
      if (target.while_launching) target.while_launching();
    }
    std::size_t workspace_size(const LaunchBounds& bounds) const override {
      target.asked = bounds;
      return 0;
    }

    SpyTarget& target;
  };
  made = {shape, dtype};
  return std::make_unique<Spy>(*this);
}

void CTest::start(kiln_runtime_options options) {
  options.log_user = &warnings;
  options.log = [](void* user, kiln_log_level level, const char* text) {
    if (level == KILN_LOG_WARNING) static_cast<Words*>(user)->emplace_back(text);
  };
  options = sized(options);
  ASSERT_TRUE(ok(kiln_runtime_create(&options, runtime.renew())));
  const kiln_runtime* handle = runtime;
  handle->runtime.add_target(fake);
  handle->runtime.add_target(spy);
}

OwnedKernel CTest::get(const kiln_shape& shape, const char* target) {
  const auto options = sized<kiln_kernel_options>({.target = target});
  OwnedKernel kernel;
  EXPECT_TRUE(ok(kiln_get_kernel(runtime, &shape, &options, kernel.renew())));
  return kernel;
}

kiln_stats CTest::stats() const {
  auto stats = sized<kiln_stats>();
  EXPECT_TRUE(ok(kiln_runtime_stats(runtime, &stats)));
  return stats;
}

kiln_tensor CTest::tensor(kiln_dtype dtype, std::initializer_list<std::int64_t> shape) {
  kiln_tensor view{reinterpret_cast<void*>(address_ += 1ULL << 32),
                   dtype,
                   {KILN_DEVICE_CUDA, 0},
                   int(shape.size())};
  std::ranges::copy(shape, view.shape);
  EXPECT_TRUE(ok(kiln_tensor_fill_strides(&view)));
  return view;
}

kiln_arguments CTest::small_arguments() {
  return sized<kiln_arguments>({.q = tensor(KILN_DTYPE_FP16, {2, 5, 4, 64}),
                                .k = tensor(KILN_DTYPE_FP16, {2, 7, 2, 64}),
                                .v = tensor(KILN_DTYPE_FP16, {2, 7, 2, 64}),
                                .out = tensor(KILN_DTYPE_FP16, {2, 5, 4, 64})});
}

}  // namespace kiln::test
