// hiprtc of ROCm 6.0 to 6.2: the real one that MOCK_REAL_HIPRTC names, less the option that they
// lack.
#include <dlfcn.h>

#include <algorithm>

#include "tests/host/mock/driver.h"

namespace {

template <class Result = int, class... Args>
Result real(const char* symbol, Args... args) {
  static void* const library = dlopen(std::getenv("MOCK_REAL_HIPRTC"), RTLD_NOW);
  return reinterpret_cast<Result (*)(Args...)>(dlsym(library, symbol))(args...);
}

using Texts = const char* const*;

constexpr std::string_view missing = "--hiprtc-no-builtin-header";
std::string refusal;

}  // namespace

KILN_MOCK int hiprtcCompileProgram(void* program, int count, Texts options) {
  const bool asked = std::find(options, options + count, missing) != options + count;
  refusal = asked ? "error: unsupported option '" + std::string(missing) + "'" : "";
  return asked ? kiln::mock::invalid_value : real(__func__, program, count, options);
}

KILN_MOCK int hiprtcGetProgramLogSize(void* /*program*/, std::size_t* size) {
  *size = refusal.size();
  return kiln::mock::ok;
}

KILN_MOCK int hiprtcGetProgramLog(void* /*program*/, char* to) {
  refusal.copy(to, refusal.size());
  return kiln::mock::ok;
}

KILN_MOCK int hiprtcVersion(int* major, int* minor) { return real(__func__, major, minor); }
KILN_MOCK const char* hiprtcGetErrorString(int code) { return real<const char*>(__func__, code); }
KILN_MOCK int hiprtcGetCodeSize(void* program, void* to) { return real(__func__, program, to); }
KILN_MOCK int hiprtcGetCode(void* program, void* to) { return real(__func__, program, to); }

KILN_MOCK int hiprtcCreateProgram(void** program, const char* source, const char* name, int count,
                                  Texts headers, Texts paths) {
  return real(__func__, program, source, name, count, headers, paths);
}
