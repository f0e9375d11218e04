#include "lib/specialize/specialize.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

#include "base/digest.h"
#include "lib/specialize/templates.h"
#include "lib/variant/header.h"

namespace kiln {
namespace {

/// Adds what `text` includes, and what that includes. An include under an `#if` always counts. A
/// header that cannot be found is left for the compiler to report.
void add_includes(std::string_view text, const TargetInfo& target, std::vector<Header>& headers) {
  constexpr std::string_view directive = "#include \"";
  for (auto at = text.find(directive); at != std::string_view::npos; at = text.find(directive)) {
    text.remove_prefix(at + directive.size());
    const std::string_view path = text.substr(0, text.find('"'));
    if (std::ranges::find(headers, path, &Header::path) != headers.end()) continue;
    if (const auto content = find_header(path, target)) {
      headers.push_back({std::string(path), std::string(*content)});
      add_includes(*content, target, headers);
    }
  }
}

auto config_constants(const KernelSpec& spec) {
  auto constants = spec.constants;
  constants.emplace_back("threads", fmt::to_string(spec.threads));
  constants.emplace_back("shared_bytes", fmt::to_string(spec.shared_bytes));
  constants.emplace_back("blocks_per_processor", fmt::to_string(spec.blocks_per_processor));
  if (spec.cluster > 1) constants.emplace_back("cluster", fmt::to_string(spec.cluster));
  return constants;
}

}  // namespace

std::optional<std::string_view> find_header(std::string_view path, const TargetInfo& target) {
  for (const Header& header : target.headers) {
    if (header.path == path) return header.text;
  }
  for (const EmbeddedTemplate& header : embedded_templates()) {
    if (header.path == path) return header.text;
  }
  return std::nullopt;
}

Source specialize(const KernelSpec& spec, const TargetInfo& target) {
  std::vector<Header> own = spec.headers;
  if (spec.variant) own.push_back(variant_header(spec.variant));
  Source source{spec.entry, {}, own};
  const auto out = std::back_inserter(source.text);
  const auto include = [&](std::string_view path) {
    fmt::format_to(out, "#include \"{}\"\n", path);
  };

  std::ranges::for_each(target.prelude, include);
  std::ranges::for_each(spec.includes, include);
  if (spec.variant) include(own.back().path);
  include(spec.header);
  source.text += "\nnamespace kiln::device {\n\nstruct Config {\n";
  for (const auto& [name, type] : spec.types) fmt::format_to(out, "  using {} = {};\n", name, type);
  for (const auto& [name, value] : config_constants(spec)) {
    fmt::format_to(out, "  static constexpr auto {} = {};\n", name, value);
  }
  source.text += "};\n\n";
  if (spec.argument_bytes != 0) {
    fmt::format_to(out, "static_assert(sizeof({}<Config>::Arguments) == {}, \"{}\");\n", spec.type,
                   spec.argument_bytes, "argument_bytes is not the size of Arguments");
  }
  fmt::format_to(out, "KILN_ENTRY({}, {}<Config>, Config)\n\n}}  // namespace kiln::device\n",
                 spec.entry, spec.type);

  add_includes(source.text, target, source.headers);
  for (const Header& header : own) add_includes(header.text, target, source.headers);
  return source;
}

std::string kernel_key(const Source& source, const TargetInfo& target,
                       const std::vector<std::string>& options) {
  std::vector<std::string_view> parts{target.name, source.text};
  parts.insert(parts.end(), options.begin(), options.end());
  for (const Header& header : source.headers) parts.insert(parts.end(), {header.path, header.text});
  return digest(parts);
}

cache::Recipe recipe_of(const KernelSpec& spec, const Source& source,
                        const std::vector<std::string>& options) {
  cache::Recipe recipe;
  recipe.add("options", fmt::to_string(fmt::join(options, " ")));
  for (const auto& members : {spec.types, config_constants(spec)}) {
    for (const auto& [name, value] : members) recipe.add(fmt::format("Config::{}", name), value);
  }
  for (const Header& header : source.headers) {
    recipe.add("header " + header.path, digest({header.text}).substr(0, 8));
  }
  return recipe;
}

}  // namespace kiln
