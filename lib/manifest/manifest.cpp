#include "lib/manifest/manifest.h"

#include "base/shape_fields.h"
#include "base/text.h"
#include "lib/manifest/choices.h"
#include "lib/manifest/record.h"
#include "lib/variant/from_json.h"

namespace kiln::warm {
namespace {

constexpr int manifest_version = 1;

template <class T>
T read_as(const Entry& entry) {
  if constexpr (std::is_same_v<T, std::int64_t>) {
    return entry.integer(0);
  } else if constexpr (std::is_same_v<T, bool>) {
    return entry.flag();
  } else if constexpr (std::is_same_v<T, std::string>) {
    return entry.text();
  } else if constexpr (std::is_same_v<T, std::optional<DType>>) {
    return entry.dtype();
  } else if constexpr (std::is_same_v<T, Variant>) {
    return read_variant(entry);
  } else {
    return entry.parsed(parse_field<T>);
  }
}

void check_version(Section& section, std::string_view key, int known) {
  if (const auto version = section.count({key}); version && version != known) {
    reject("{} is {}, and this release of Kiln reads version {}", key, *version, known);
  }
}

void read_shape(const Entry& object, const ShapeChoices& overriding, PrewarmPlan& plan) {
  Section shape(object);
  check_version(shape, record_key, record_version);
  ShapeChoices choices{.merge = shape.flag({"merge"}).value_or(false),
                       .write_cache = shape.flag({"write_cache"}).value_or(false),
                       .quantize = shape.flag({"quantize"}).value_or(false)};
  std::vector<std::string_view> known{"merge", "write_cache", "quantize"};
  const auto read = [&]<class T>(ShapeField field, std::vector<T>& values) {
    known.emplace_back(field.name);
    const std::optional<Entry> entry = shape.find(field.name);
    if (!entry) return;
    for (const Entry& item : entry->items()) values.push_back(read_as<T>(item));
    if (values.empty()) entry->must_be("a value, or a list of some");
  };
  for_each_request_field(read, choices);
  read(tp_field, choices.tp);
  shape.reject_unread(known);
  if (!overriding.tp.empty()) choices.tp.clear();  // Or the heads would be shared out twice.

  const KernelRequest base = base_for(choices, {});
  for (const char* key : {"q_heads", "head_dim"}) {
    if (has_shape(base)) shape.require(key);
  }
  reject_unused_choices(choices, add_combinations({base}, choices, plan.kernels));
}

/// Whether the line ends inside its object. A variant's strings can hold braces.
bool is_cut_short(std::string_view line) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '\\') {
      ++i;
    } else if (line[i] == '"') {
      quoted = !quoted;
    } else if (!quoted) {
      depth += int(line[i] == '{') - int(line[i] == '}');
    }
  }
  return line.starts_with('{') && depth > 0;
}

}  // namespace

void read_manifest(const Entry& root, const ShapeChoices& choices, PrewarmPlan& plan) {
  std::optional<Entry> shapes;
  if (root.value.contains("shapes")) {
    Section manifest(root);
    check_version(manifest, "version", manifest_version);
    if (const auto listed = manifest.find("shapes")) shapes.emplace(*listed);
    manifest.reject_unread({"version", "shapes"});
    if (!shapes) return;
  }
  for (const Entry& item : shapes.value_or(root).items()) read_shape(item, choices, plan);
}

void read_record(std::string_view text, const ShapeChoices& choices, PrewarmPlan& plan) {
  std::set<std::string_view> seen;  // The records of many hosts may have been joined.
  std::vector<int> cut;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
    line = trimmed(line);
    const bool comment = line.starts_with('#') || line.starts_with("//");
    if (line.empty() || comment || !seen.insert(line).second) continue;
    if (is_cut_short(line)) {
      cut.push_back(number);
      continue;
    }
    try {
      read_shape({parse_json(line), ""}, choices, plan);
    } catch (const Error& error) {
      reject("line {}: {}", number, error.what());
    }
  }
  if (cut.empty()) return;
  plan.warnings.push_back(
      fmt::format("line {} was cut short, and is skipped{}", cut[0],
                  cut.size() == 1 ? "" : fmt::format(", as are {} more", cut.size() - 1)));
}

}  // namespace kiln::warm
