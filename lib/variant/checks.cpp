#include "lib/variant/checks.h"

#include "base/fail.h"
#include "base/text.h"

namespace kiln {
namespace {

constexpr std::string_view cpp_keywords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t "
    "char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr "
    "constinit continue decltype default delete do double dynamic_cast else enum explicit export "
    "extern false float for friend goto if inline int long mutable namespace new noexcept not "
    "not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires "
    "return short signed sizeof static static_assert static_cast struct switch template this "
    "thread_local throw true try typedef typeid typename union unsigned using virtual void "
    "volatile wchar_t while xor xor_eq";

/// With `query_names`, all that the text is given: see common/variant_library.h.
constexpr std::string_view given_names =
    "score h kv_idx abs clamp exp exp2 floor infinity log log2 max min sqrt tanh";

std::string without_comments(std::string_view text) {
  std::string code;
  while (!text.empty()) {
    const std::string_view end = text.starts_with("//") ? "\n" : text.starts_with("/*") ? "*/" : "";
    code += end.empty() ? text[0] : end == "\n" ? '\n' : ' ';
    const std::size_t at = end.empty() ? 1 : text.find(end, 2);
    text.remove_prefix(at == std::string_view::npos ? text.size() : at + end.size());
  }
  return code;
}

void check_text(const char* part, std::string_view text) {
  if (text.size() > Variant::max_text_bytes) {
    reject("the variant's {} has {} bytes; the most is {}", part, text.size(),
           Variant::max_text_bytes);
  }
  if (text.find('\0') != std::string_view::npos) reject("the variant's {} holds a NUL", part);
  const std::string code(trimmed(without_comments(text)));
  if (code.empty()) reject("the variant's {} holds no code; leave it out", part);
  // An included file would be no part of the key, and a macro would reach into the kernel.
  if (code.find('#') != std::string::npos) {
    reject("the variant's {} holds a #; it can use no preprocessor, and comments start with //",
           part);
  }
  if (code.find(';') < code.size() - 1 && !has_return(code)) {
    reject("the variant's {} has several statements, so it needs a return", part);
  }
}

void check_name(const std::string& name) {
  if (!is_identifier(name) || name.size() > 64 || name.starts_with('_')) {
    reject(
        "the variant's parameter '{:.80}' needs a name of up to 64 letters, digits and _, which "
        "starts with a letter",
        name);
  }
  if (is_listed(name, cpp_keywords)) {
    reject("the variant's parameter '{}' is a keyword of C++; choose another name", name);
  }
  if (is_given_name(name) || lowered(name).starts_with("kiln_")) {
    reject("the variant's parameter '{}' has a name that Kiln defines; choose another", name);
  }
}

void check_parameter(const VariantParameter& parameter) {
  const auto& [called, dtype, axes] = parameter;
  check_name(called);
  if (dtype > DType::uint8) {
    reject("the variant's parameter {} has dtype {}, which only k and v can have", called,
           name(dtype));
  }
  if (axes.empty() && size_of(dtype) < 4 && dtype != DType::boolean) {
    reject("the variant's parameter {} has dtype {}; a scalar is bool, int32, int64 or fp32",
           called, name(dtype));
  }
  if (axes.size() > Tensor::max_rank || axes.find_first_not_of("bhqk*") != std::string::npos) {
    reject("the variant's parameter {} has the axes '{:.80}'; give up to {} of b, h, q, k and *",
           called, axes, Tensor::max_rank);
  }
}

}  // namespace

bool is_listed(std::string_view word, std::string_view list) {
  return std::ranges::count(split(list, ' '), word) != 0;
}

bool is_given_name(std::string_view word) {
  return is_listed(word, given_names) || std::ranges::count(query_names, word) != 0;
}

bool has_return(std::string_view text) {
  std::string words = without_comments(text);
  std::ranges::replace_if(words, [](char c) { return !is_word_character(c); }, ' ');
  return is_listed("return", words);
}

void check_variant(const VariantSource& source) {
  const auto given = [&](const VariantPart& part) { return !(source.*part.text).empty(); };
  if (std::ranges::none_of(variant_parts, given)) {
    reject("a variant needs a score, a mask, a first_key or a last_key");
  }
  for (const VariantPart& part : variant_parts) {
    if (given(part)) check_text(part.name, source.*part.text);
  }

  const std::vector<VariantParameter>& all = source.parameters;
  std::ranges::for_each(all, check_parameter);
  if (const auto twin = std::ranges::adjacent_find(all, {}, &VariantParameter::name);
      twin != all.end()) {
    reject("the variant has two parameters named {}", twin->name);
  }
  const auto scalars = std::ranges::count(all, "", &VariantParameter::axes);
  const auto tensors = std::ssize(all) - scalars;
  if (scalars > Variant::max_scalars || tensors > Variant::max_tensors) {
    reject("the variant has {} scalars and {} tensors; the most is {} and {}", scalars, tensors,
           Variant::max_scalars, Variant::max_tensors);
  }
}

}  // namespace kiln
