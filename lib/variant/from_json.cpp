#include "lib/variant/from_json.h"

#include "lib/json/section.h"
#include "lib/variant/checks.h"

namespace kiln {
namespace warm {
namespace {

VariantParameter read_parameter(const Entry& object) {
  Section section(object);
  VariantParameter parameter{section.require("name").text(),
                             section.require("dtype").parsed(parse_dtype),
                             section.get({"axes"}, &Entry::word).value_or("")};
  section.reject_unread({"name", "dtype", "axes"});
  return parameter;
}

VariantSource read_source(const Entry& object) {
  Section section(object);
  VariantSource source;
  for (const auto& [part, text] : variant_parts) {
    const std::optional<Entry> entry = section.find(part);
    if (!entry) continue;
    if (!entry->value.is_string()) entry->must_be("C++, as a string");
    source.*text = entry->value;  // Even its spaces are part of the key.
  }
  if (const std::optional<Entry> parameters = section.find("parameters")) {
    for (const Entry& item : parameters->items()) source.parameters.push_back(read_parameter(item));
  }
  section.reject_unread({"score", "mask", "first_key", "last_key", "parameters"});
  return source;
}

}  // namespace

Variant read_variant(const Entry& entry) {
  if (entry.value.is_string()) {
    return entry.naming([&] { return Variant::from_json(entry.value.get<std::string>()); });
  }
  const VariantSource source = read_source(entry);
  return entry.naming([&] { return Variant(source); });
}

}  // namespace warm

Variant Variant::from_json(std::string_view json) {
  return Variant(warm::read_source({warm::parse_json(json), "variant"}));
}

}  // namespace kiln
