// Reports, for programs.
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/report.h"

namespace kiln::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Convert {
  Json operator()(std::monostate /*nothing*/) const { return nullptr; }
  Json operator()(const Rows& /*never nested*/) const { return nullptr; }
  Json operator()(const auto& scalar) const { return scalar; }

  Json operator()(const Record& record) const {
    Json object = Json::object();
    for (const Field& field : record) {
      object[std::string(field.name)] = std::visit(*this, field.value);
    }
    return object;
  }

  Json operator()(const Table& table) const {
    Json array = Json::array();
    for (const Record& row : table) array.push_back((*this)(row));
    return array;
  }
};

std::string dumped(const Json& json) {
  // Paths need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

void write_json(const Value& value, const Output& out) {
  const auto* rows = std::get_if<Rows>(&value);
  if (rows == nullptr) return out(dumped(std::visit(Convert{}, value)) + '\n');
  bool first = true;
  rows->each([&](const Record& row) {
    out(std::exchange(first, false) ? "[" : ",");
    const std::string object = dumped(Convert{}(row));
    for (const std::string_view line : split(object, '\n')) {
      out("\n  ");
      out(line);
    }
  });
  out(first ? "[]\n" : "\n]\n");
}

}  // namespace kiln::cli
