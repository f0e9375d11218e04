// What a command found. It is described once, and rendered as tables or as JSON.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/error.h"
#include "kiln/grid.h"

namespace kiln::cli {

struct Field;
using Record = std::vector<Field>;
using Table = std::vector<Record>;  ///< Its rows have the same fields, and hold no tables.

/// A table too long to hold, whose rows are made as they are printed. Only as a whole report.
struct Rows {
  using Visit = std::function<void(const Record&)>;
  std::function<void(const Visit&)> each;
};

using Value = std::variant<std::monostate, bool, std::int64_t, double, std::string, Dim3, Record,
                           Table, Rows>;

struct Field {
  std::string_view name;  ///< The JSON key.
  Value value;
  std::string shown{};   ///< What people see, if not the bare value.
  bool stacked = false;  ///< Of a table whose cells are long: people see each on a line of its own.
};

inline void append(Record& record, const Record& more) {
  record.insert(record.end(), more.begin(), more.end());
}

struct Report {
  Value value;
  /// Follows the value, and sets the exit status. A command with nothing to show throws instead.
  std::optional<Error> failure{};
};

using Output = std::function<void(std::string_view)>;
void write_text(const Value& value, const Output& out);
void write_json(const Value& value, const Output& out);

/// Three digits and an SI prefix, such as "1.25 ms".
std::string with_unit(double amount, std::string_view unit);

// Fields that hold a plain number or string for programs, and a short form for people.
Field bytes_field(std::string_view name, std::int64_t bytes);
Field seconds_field(std::string_view name, double seconds);
Field date_field(std::string_view name, std::int64_t unix_seconds);
Field key_field(const std::string& key);

/// One line on standard error.
void note(std::string_view text);

}  // namespace kiln::cli
