// Getting kernels, at once or later.
#include "lib/c/handles.h"
#include "lib/c/request.h"
#include "lib/c/sized.h"
#include "lib/c/values.h"

namespace kiln::c {
namespace {

/// Calls `get_kernel` or its like.
template <class Get>
auto request_kernel(Get get, kiln_runtime* runtime, const kiln_shape* shape,
                    const kiln_kernel_options* options) {
  Runtime& from = deref("runtime", runtime).runtime;
  const kiln_shape given = read_sized("shape", shape);
  return (from.*get)(to_shape(given), require_dtype(given.dtype),
                     to_kernel_options("options", options));
}

kiln_device launch_device(const Kernel& kernel) try {
  return from_device(kernel.context()->device());
} catch (const Error& error) {
  if (error.code() != ErrorCode::unavailable) throw;
  return {};
}

}  // namespace
}  // namespace kiln::c

using namespace kiln::c;

kiln_status kiln_get_kernel(kiln_runtime* runtime, const kiln_shape* shape,
                            const kiln_kernel_options* options, kiln_kernel** kernel) {
  return guard([&] {
    kiln_kernel*& handle = result("kernel", kernel);
    handle = new kiln_kernel{request_kernel(&kiln::Runtime::get_kernel, runtime, shape, options)};
  });
}

kiln_status kiln_kernel_get_info(const kiln_kernel* kernel, kiln_kernel_info* info) {
  return guard([&] {
    const kiln::Kernel& k = deref("kernel", kernel).kernel;
    const auto compiled = std::ranges::count_if(k.binaries(), &kiln::BinaryInfo::compiled);
    write_sized("info", info,
                {.struct_size = 0,
                 .target = k.target().name.c_str(),
                 .device = launch_device(k),
                 .binaries = std::int32_t(k.binaries().size()),
                 .compiled = std::int32_t(compiled)});
  });
}

void kiln_kernel_destroy(kiln_kernel* kernel) { delete kernel; }

kiln_status kiln_get_kernel_async(kiln_runtime* runtime, const kiln_shape* shape,
                                  const kiln_kernel_options* options, kiln_future** future) {
  return guard([&] {
    kiln_future*& handle = result("future", future);
    handle =
        new kiln_future{request_kernel(&kiln::Runtime::get_kernel_async, runtime, shape, options)};
  });
}

kiln_status kiln_future_wait(const kiln_future* future, int64_t timeout_ms, kiln_kernel** kernel) {
  return guard([&] {
    kiln_kernel*& handle = result("kernel", kernel);
    // Each thread needs a copy of its own.
    const std::shared_future<kiln::Kernel> pending = deref("future", future).kernel;
    if (timeout_ms < -1) kiln::reject("timeout_ms is {}; it must be -1 or more", timeout_ms);
    // A far longer wait would overflow the clock's nanoseconds, and end at once.
    const std::chrono::milliseconds timeout(timeout_ms), longest = std::chrono::years(100);
    const bool limited = timeout_ms != -1 && timeout < longest;
    if (limited && pending.wait_for(timeout) == std::future_status::timeout) return KILN_PENDING;
    handle = new kiln_kernel{pending.get()};
    return KILN_OK;
  });
}

void kiln_future_destroy(kiln_future* future) { delete future; }

kiln_status kiln_get_write_kernel(kiln_runtime* runtime, const kiln_shape* shape,
                                  const kiln_kernel_options* options, kiln_write_kernel** kernel) {
  return guard([&] {
    kiln_write_kernel*& handle = result("kernel", kernel);
    handle = new kiln_write_kernel{
        request_kernel(&kiln::Runtime::get_write_kernel, runtime, shape, options)};
  });
}

void kiln_write_kernel_destroy(kiln_write_kernel* kernel) { delete kernel; }

kiln_status kiln_get_merge_kernel(kiln_runtime* runtime, kiln_dtype dtype,
                                  const kiln_kernel_options* options, kiln_merge_kernel** kernel) {
  return guard([&] {
    kiln_merge_kernel*& handle = result("kernel", kernel);
    kiln::Runtime& from = deref("runtime", runtime).runtime;
    handle = new kiln_merge_kernel{
        from.get_merge_kernel(require_dtype(dtype), to_kernel_options("options", options))};
  });
}

void kiln_merge_kernel_destroy(kiln_merge_kernel* kernel) { delete kernel; }

kiln_status kiln_get_quantize_kernel(kiln_runtime* runtime, kiln_dtype dtype,
                                     const kiln_kernel_options* options,
                                     kiln_quantize_kernel** kernel) {
  return guard([&] {
    kiln_quantize_kernel*& handle = result("kernel", kernel);
    kiln::Runtime& from = deref("runtime", runtime).runtime;
    handle = new kiln_quantize_kernel{
        from.get_quantize_kernel(require_dtype(dtype), to_kernel_options("options", options))};
  });
}

void kiln_quantize_kernel_destroy(kiln_quantize_kernel* kernel) { delete kernel; }
