#include "cache/filter.h"

#include <fmt/ranges.h>

#include <array>

namespace kiln::cache {

Condition::Condition(const CacheFilter& filter) {
  const auto among = [&](std::string_view column, const std::vector<std::string>& any) {
    if (any.empty()) return;
    sql += fmt::format(" AND {} IN ({})", column, fmt::join(std::string(any.size(), '?'), ","));
    values.insert(values.end(), any.begin(), any.end());
  };
  const auto contains = [&](std::string_view column, std::string_view part) {
    if (part.empty()) return;
    sql += fmt::format(" AND instr(lower({}), lower(?))", column);
    values.push_back(part);
  };
  among("key", filter.keys);
  among("target", filter.targets);
  contains("kernel", filter.kernel);
  contains("shape", filter.shape);
  contains("toolchain", filter.toolchain);
  if (filter.used_since) sql += fmt::format(" AND last_used >= {}", *filter.used_since);
  if (filter.used_before) sql += fmt::format(" AND last_used < {}", *filter.used_before);
}

std::string order_clause(const CacheOrder& order) {
  constexpr std::array columns{"rowid",           "created", "last_used", "hits",  "size",
                               "compile_seconds", "key",     "target",    "kernel"};
  return fmt::format("ORDER BY {0} {1}, rowid {1} LIMIT {2}", columns.at(std::size_t(order.by)),
                     order.reverse ? "DESC" : "ASC", order.limit.value_or(-1));
}

}  // namespace kiln::cache
