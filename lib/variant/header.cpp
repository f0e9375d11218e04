#include "lib/variant/header.h"

#include <fmt/format.h>

#include <algorithm>

#include "lib/variant/checks.h"
#include "lib/variant/pitfalls.h"

namespace kiln {
namespace {

struct Signature {
  const char* result;
  const char* more_parameters;
  /// Of the query's names. What runs for each key cannot afford 64 bits in every difference.
  const char* integer;
};

/// In the order of `variant_parts`.
constexpr auto signatures = std::to_array<Signature>({
    {"float", ", int h, int kv_idx, float score", "int"},
    {"bool", ", int h, int kv_idx", "int"},
    {"Bound<false>", "", "Int"},
    {"Bound<true>", "", "Int"},
});

/// Gives a text its names.
std::string declarations(const VariantSource& source, const char* integer) {
  std::string lines;
  const auto declare = [&](std::string_view name, const std::string& value) {
    lines += fmt::format("    [[maybe_unused]] const auto {} = {};\n", name, value);
  };
  for (const char* name : query_names) {
    declare(name, fmt::format("{}(kiln_query.{})", integer, name));
  }
  int scalars = 0, tensors = 0;
  for (const auto& [name, dtype, axes] : source.parameters) {
    const std::string type = device_type(dtype);
    declare(name, axes.empty() ? fmt::format("kiln_scalar<{}>(kiln_values, {})", type, scalars++)
                               : fmt::format("kiln_tensor<{}, {}>(kiln_values, {})", type,
                                             axes.size(), tensors++));
  }
  return lines;
}

/// What closes the text is put on its last line, where a mistake such as an open bracket then
/// shows.
std::string function_body(const char* part, std::string_view text) {
  const auto lines = std::ranges::count(text.substr(0, text.find_last_not_of(" \t\r\n")), '\n') + 1;
  const bool expression = !has_return(text);
  return fmt::format("{3}#line 1 \"{0}\"\n{1}\n#line {2} \"{0}\"\n  {4}}}\n", part, text, lines,
                     expression ? "    return\n" : "", expression ? "; " : "");
}

}  // namespace

Header variant_header(Variant variant) {
  constexpr std::string_view path = "given_variant.h";
  const VariantSource& source = variant.source();
  std::string text =
      "#include \"common/variant_library.h\"\n\nnamespace kiln::device::variant {\n\n"
      "struct Given : NoVariant {\n";
  for (std::size_t i = 0; i < variant_parts.size(); ++i) {
    const auto& [part, member] = variant_parts[i];
    if ((source.*member).empty()) continue;
    refuse_pitfalls(part, source.*member, source.parameters);
    text += fmt::format(
        "  static constexpr bool has_{0} = true;\n"
        "  KILN_FN static {1} {0}_of(const VariantValues& kiln_values, QueryPlace kiln_query{2}) "
        "{{\n",
        part, signatures[i].result, signatures[i].more_parameters);
    text += declarations(source, signatures[i].integer) + function_body(part, source.*member);
    text += fmt::format("#line {} \"{}\"\n", std::ranges::count(text, '\n') + 2, path);
  }
  return {std::string(path), text + "};\n\n}  // namespace kiln::device::variant\n"};
}

}  // namespace kiln
