#include "lib/runtime/prewarm_command.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/shape_fields.h"
#include "base/text.h"

namespace kiln {
namespace warm {

std::string command(const KernelRequest& request, Compiler& compiler,
                    const RuntimeOptions& options) {
  std::string line;
  const auto set = [&](std::string_view variable, const std::string& value) {
    if (!value.empty()) line += fmt::format("{}={} ", variable, shell_word(value));
  };
  set("KILN_CACHE_DIR", options.cache_dir);
  if (const auto cap = options.cache_size; cap && cap != RuntimeOptions::default_cache_size) {
    set("KILN_CACHE_SIZE", std::to_string(*cap));  // A lower one would evict.
  }
  if (options.cache_shared == true) set("KILN_CACHE_SHARED", "1");
  // A key holds the compiler's version, and another shell's search may find another compiler.
  if (request.target.starts_with("sm_")) set("KILN_NVRTC", compiler.location());
  if (request.target.starts_with("gfx")) set("KILN_HIPRTC", compiler.location());
  if (request.target == "iluvatar") set("KILN_COREX", options.corex);
  if (request.target == "cpu") {
    if (!options.clang.empty()) set("KILN_CLANG", compiler.location());
    set("KILN_CPU_ISA", options.cpu_isa);
  }
  return fmt::format("{}kiln prewarm {}", line, request_flags(request));
}

}  // namespace warm

std::string describe(const KernelRequest& request) try {
  std::string text = has_shape(request) ? describe(request.shape, request.dtype)
                                        : fmt::format("{} {}", request.merge ? "merge" : "quantize",
                                                      name(request.dtype));
  if (request.write_cache) text = "write_cache " + text;
  if (!request.target.empty()) text += " for " + request.target;
  if (!request.prefill.empty()) text += ", prefill " + request.prefill;
  if (!request.decode.empty()) text += ", decode " + request.decode;
  return text;
} catch (const Error&) {
  return request_flags(request);  // Only a valid shape has the short form.
}

}  // namespace kiln
