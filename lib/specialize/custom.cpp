#include "lib/specialize/custom.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "base/text.h"
#include "lib/specialize/specialize.h"
#include "lib/variant/header.h"

namespace kiln {
namespace {

// What every GPU allows.
constexpr int max_block_threads = 1024;
constexpr std::size_t max_argument_bytes = 4096;

/// Names are pasted into source, where anything else would give a baffling error, or none.
void check_identifier(std::string_view what, std::string_view text) {
  if (!is_identifier(text)) {
    reject("the {} name '{}' is not an identifier; use letters, digits and _", what, text);
  }
  constexpr auto taken = std::to_array<std::string_view>(
      {"Config", "threads", "shared_bytes", "blocks_per_processor"});
  if (std::ranges::count(taken, text) != 0) {
    reject("the {} name '{}' is one that Kiln defines; choose another", what, text);
  }
}

void check_sizes(const KernelTemplate& given, const TargetInfo& target) {
  if (given.argument_bytes < sizeof(GridMap) || given.argument_bytes > max_argument_bytes) {
    reject(
        "argument_bytes is {}; it must be the size of Arguments: from {}, for its GridMap, to {}",
        given.argument_bytes, sizeof(GridMap), max_argument_bytes);
  }
  if (const int most = max_block_threads / target.lanes; given.warps < 1 || given.warps > most) {
    reject("warps is {}; on {} it must be from 1 to {}", given.warps, target.name, most);
  }
  if (given.cluster < 1 || given.cluster > target.max_cluster) {
    reject("cluster is {}; on {} it must be from 1 to {}", given.cluster, target.name,
           target.max_cluster);
  }
  if (given.shared_bytes < 0 || given.shared_bytes > target.shared_memory) {
    reject("shared_bytes is {}; on {} it must be from 0 to {}", given.shared_bytes, target.name,
           target.shared_memory);
  }
}

void add_header(KernelSpec& spec, Header header, const TargetInfo& target) {
  if (header.path.empty()) reject("a header of {} has no path", spec.name);
  if (find_header(header.path, target) ||
      std::ranges::count(spec.headers, header.path, &Header::path) != 0) {
    reject("there is already a header '{}'; give yours another path", header.path);
  }
  spec.headers.push_back(std::move(header));
}

struct Literal {
  std::string_view parameter;

  std::string operator()(bool value) const { return fmt::to_string(value); }

  std::string operator()(std::int64_t value) const {
    // A literal has no sign, and the least value has no positive twin.
    return value == INT64_MIN ? fmt::format("{} - 1", value + 1) : fmt::to_string(value);
  }

  std::string operator()(float value) const {
    if (!std::isfinite(value)) reject("the constant {} is {}; it must be finite", parameter, value);
    return fmt::format("{:.8e}F", value);  // Nine digits tell any two floats apart.
  }
};

}  // namespace

KernelSpec custom_spec(const KernelTemplate& given, const TargetInfo& target) {
  check_identifier("template", given.name);
  if (given.source.empty()) reject("the template {} has no source", given.name);
  check_sizes(given, target);

  KernelSpec spec{.name = given.name, .entry = "kiln_" + given.name, .type = given.name};
  spec.threads = target.lanes == 1 ? 1 : given.warps * target.lanes;
  spec.shared_bytes = given.shared_bytes;
  spec.cluster = given.cluster;
  spec.argument_bytes = given.argument_bytes;
  spec.header = "custom/source.h";
  add_header(spec, {std::string(spec.header), given.source}, target);
  for (const Header& header : given.headers) add_header(spec, header, target);

  for (const auto& [parameter, dtype] : given.types) {
    check_identifier("type", parameter);
    if (name(dtype) == "invalid") reject("the type {} is not a DType", parameter);
    spec.types.emplace_back(parameter, device_type(dtype));
  }
  for (const auto& [parameter, value] : given.constants) {
    check_identifier("constant", parameter);
    if (given.types.contains(parameter)) reject("'{}' is both a type and a constant", parameter);
    spec.constants.emplace_back(parameter, std::visit(Literal{parameter}, value));
  }
  return spec;
}

}  // namespace kiln
