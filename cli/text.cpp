// Reports, for people.
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "cli/report.h"

namespace kiln::cli {
namespace {

using Cells = std::vector<std::string>;

struct Scalar {
  std::string operator()(bool flag) const { return flag ? "yes" : "no"; }
  std::string operator()(std::int64_t number) const { return fmt::to_string(number); }
  std::string operator()(double number) const { return fmt::format("{:.3g}", number); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const Dim3& dims) const { return fmt::to_string(fmt::join(dims, " x ")); }
  std::string operator()(const auto& /*no scalar*/) const { return "-"; }
};

std::string cell(const Field& field) {
  return field.shown.empty() ? std::visit(Scalar{}, field.value) : field.shown;
}

/// People see the unit in the value, so "compile_seconds" becomes "compile time".
std::string label(const Field& field) {
  std::string text(field.name);
  if (text.ends_with("_seconds")) text.replace(text.rfind('_'), std::string::npos, " time");
  std::ranges::replace(text, '_', ' ');
  return text;
}

/// Aligns lines by the widest cells so far. It holds a bounded number, so in a long table a column
/// may widen on the way.
class Columns {
 public:
  explicit Columns(const Output& out) : out_(out) {}

  void add(Cells line) {
    widths_.resize(line.size());
    for (std::size_t i = 0; i < line.size(); ++i) widths_[i] = std::max(widths_[i], line[i].size());
    held_.push_back(std::move(line));
    if (held_.size() == most_held) flush();
  }

  void flush() {
    for (const Cells& line : std::exchange(held_, {})) {
      for (std::size_t i = 0; i + 1 < line.size(); ++i) {
        out_(fmt::format("{:{}}  ", line[i], widths_[i]));
      }
      out_(line.back() + '\n');
    }
  }

 private:
  static constexpr std::size_t most_held = 1000;

  const Output& out_;
  std::vector<std::size_t> widths_;
  std::vector<Cells> held_;
};

void write_rows(const Rows& rows, const Output& out) {
  Columns columns(out);
  const auto add = [&](const Record& record, auto describe) {
    Cells line(record.size());
    std::ranges::transform(record, line.begin(), describe);
    columns.add(std::move(line));
  };
  bool first = true;
  rows.each([&](const Record& record) {
    if (std::exchange(first, false)) add(record, label);
    add(record, cell);
  });
  columns.flush();
}

void write_table(const Table& table, const Output& out) {
  write_rows({[&](const Rows::Visit& visit) { std::ranges::for_each(table, visit); }}, out);
}

/// A line for each plain field, then a paragraph for each table.
void write_record(const Record& record, const Output& out) {
  Columns lines(out);
  for (const Field& field : record) {
    if (!std::holds_alternative<Table>(field.value)) lines.add({label(field), cell(field)});
  }
  lines.flush();
  for (const Field& field : record) {
    const auto* table = std::get_if<Table>(&field.value);
    if (table == nullptr || table->empty()) continue;
    if (!field.stacked) {
      out("\n");
      write_table(*table, out);
      continue;
    }
    for (const Record& row : *table) {
      out("\n");
      write_record(row, out);
    }
  }
}

}  // namespace

void write_text(const Value& value, const Output& out) {
  if (const auto* record = std::get_if<Record>(&value)) return write_record(*record, out);
  if (const auto* table = std::get_if<Table>(&value)) return write_table(*table, out);
  if (const auto* rows = std::get_if<Rows>(&value)) return write_rows(*rows, out);
  out(std::visit(Scalar{}, value));
}

}  // namespace kiln::cli
