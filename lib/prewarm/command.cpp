#include "lib/prewarm/command.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/base/text.h"
#include "lib/prewarm/fields.h"

namespace kiln {
namespace warm {
namespace {

std::string shell_word(std::string_view text) {
  const auto plain = [](char c) { return is_word_character(c) || (c >= '+' && c <= ':'); };
  if (std::ranges::all_of(text, plain)) return std::string(text);
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

}  // namespace

std::string flags(const KernelRequest& request) {
  std::vector<std::string> words;
  for_each_stated(request, [&]<class T>(std::string flag, const T& value) {
    std::ranges::replace(flag, '_', '-');
    words.push_back("--" + flag);
    if constexpr (std::is_same_v<T, Variant>) {
      words.push_back(shell_word(value.json()));
    } else if (!std::is_same_v<T, bool>) {
      words.push_back(shell_word(fmt::to_string(value)));
    }
  });
  return fmt::to_string(fmt::join(words, " "));
}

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
  return fmt::format("{}kiln prewarm {}", line, flags(request));
}

}  // namespace warm

std::string describe(const KernelRequest& request) try {
  std::string text = request.merge ? fmt::format("merge {}", name(request.dtype))
                                   : describe(request.shape, request.dtype);
  if (!request.target.empty()) text += " for " + request.target;
  if (!request.prefill.empty()) text += ", prefill " + request.prefill;
  if (!request.decode.empty()) text += ", decode " + request.decode;
  return text;
} catch (const Error&) {
  return warm::flags(request);  // Only a valid shape has the short form.
}

}  // namespace kiln
