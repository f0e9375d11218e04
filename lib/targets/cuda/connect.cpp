#include "lib/targets/cuda/connect.h"

#include <map>
#include <mutex>

#include "lib/compile/locate.h"
#include "lib/targets/cuda/context.h"

namespace kiln::cuda {
namespace {

/// Those of one driver. They go by id, since a new one can have the address of one destroyed.
class Contexts final : public Gpus {
 public:
  Contexts(const std::string& library, Maker maker) : driver_(library, maker) {}

  std::span<const Chip> chips() const override { return chips_; }

  int current() const override {
    Handle current = nullptr;
    driver_.current_context(&current);
    int index = 0;
    // If the context was destroyed, `context` will say so.
    if (current != nullptr) driver_.context_device.status(&index);
    return index;
  }

  std::shared_ptr<Context> context(int index) override {
    Handle current = nullptr;
    driver_.current_context(&current);
    if (current != nullptr) {
      const auto& context = of(current);
      if (index == context->device().index) return context;
    }
    return of(primary(index));
  }

 private:
  const std::shared_ptr<CudaContext>& of(Handle handle) {
    const auto id = driver_.identify(handle);
    if (!id) {
      fail(ErrorCode::driver, "this thread's CUDA context was destroyed; make another current");
    }
    thread_local const Contexts* last_owner = nullptr;
    thread_local const decltype(contexts_)::value_type* last = nullptr;
    if (last_owner != this || last->first != *id) {
      const std::lock_guard lock(mutex_);
      if (!contexts_.contains(*id)) {
        contexts_[*id] = std::make_shared<CudaContext>(driver_, handle, *id);
      }
      last_owner = this;
      last = &*contexts_.find(*id);
    }
    return last->second;
  }

  Handle primary(int index) {
    const std::lock_guard lock(mutex_);
    Handle& handle = primaries_[index];
    // A reset of the device leaves the handle without a context until it is retained again.
    if (handle == nullptr || !driver_.identify(handle)) {
      driver_.retain_primary_context(&handle, index);
    }
    return handle;
  }

  const Driver driver_;
  const std::vector<Chip> chips_ = driver_.chips();
  std::mutex mutex_;
  std::map<unsigned long long, std::shared_ptr<CudaContext>> contexts_;
  std::map<int, Handle> primaries_;
};

}  // namespace

std::string locate_nvidia_driver() {
  std::string file = SharedLibrary("libcuda.so.1", ErrorCode::unavailable, RTLD_NODELETE).path();
  // Both makers call their library so, and the loader may have found either.
  if (is_corex(file)) fail(ErrorCode::unavailable, "{} is Iluvatar's", file);
  return file;
}

int nvidia_driver_version() try {
  const SharedLibrary library(locate_nvidia_driver(), ErrorCode::unavailable);
  int version = 0;
  return library.find<int(int*)>("cuDriverGetVersion")(&version) == 0 ? version : 0;
} catch (const Error&) {
  return 0;
}

bool started(const std::string& library) {
  constexpr int not_initialized = 3;
  const SharedLibrary driver(library, ErrorCode::unavailable, RTLD_NODELETE);
  Handle current = nullptr;
  return driver.find<int(Handle*)>("cuCtxGetCurrent")(&current) != not_initialized;
}

Gpus& start(Maker maker, const std::string& library) {
  return open_driver<Contexts>(library, maker);
}

}  // namespace kiln::cuda
