// kiln-compile: serves one request of the library's, and exits.
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>

#include "base/file.h"
#include "base/shared_library.h"
#include "lib/compile/worker/backends.h"
#include "lib/targets/cuda/driver.h"
#include "lib/targets/hip/driver.h"

namespace kiln::worker {
namespace {

void run_clang(const Request& request, Reply& reply) {
  const auto load = [](const std::filesystem::path& file) {
    return SharedLibrary(file, ErrorCode::unavailable, RTLD_GLOBAL | RTLD_NODELETE);
  };
  // Loading the chosen library first makes the module bind to it.
  if (std::filesystem::path(request.library).filename() != clang_module) load(request.library);
  const SharedLibrary module =
      load(std::filesystem::read_symlink("/proc/self/exe").replace_filename(clang_module));
  module.find<decltype(kiln_run_clang)>("kiln_run_clang")(request, reply);
}

std::vector<Chip> chips_of(const Request& request) try {
  if (request.compiler == "amd-driver") return hip::Driver(request.library).chips();
  const bool nvidia = request.compiler == "nvidia-driver";
  return cuda::Driver(request.library, nvidia ? cuda::Maker::nvidia : cuda::Maker::iluvatar)
      .chips();
} catch (const Error& error) {
  throw Error(ErrorCode::unavailable, error.what());
}

Reply serve() {
  Reply reply;
  try {
    const Request request = decode_request(File(dup(STDIN_FILENO)).read_all());
    if (request.compiler == "nvrtc") {
      run_nvrtc(request, reply);
    } else if (request.compiler == "hiprtc") {
      run_hiprtc(request, reply);
    } else if (request.compiler == "corex") {
      run_corex(request, reply);
    } else if (request.compiler == "clang") {
      run_clang(request, reply);
    } else if (request.compiler.ends_with("-driver")) {
      reply.chips = chips_of(request);
    } else {
      fail(ErrorCode::worker, "kiln-compile has no compiler '{}'", request.compiler);
    }
  } catch (const Error& error) {
    reply = {.error = error.code(), .message = error.what()};
  }
  return reply;
}

}  // namespace
}  // namespace kiln::worker

int main() {
  // A killed server must leave no compiler running.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    kiln::File(kiln::worker::reply_descriptor).write(encode(kiln::worker::serve()));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\nkiln-compile is started by libkiln, not by hand.\n", error.what());
    return 1;
  }
  // The compilers' static destructors would only cost time.
  _exit(0);
}
