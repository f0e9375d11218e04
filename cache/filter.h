// What a `CacheFilter` and a `CacheOrder` mean.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/cache.h"

namespace kiln::cache {

/// SQL on the columns of `entries`, and its parameters, which point into the filter.
struct Condition {
  explicit Condition(const CacheFilter& filter);

  std::string sql = "1";
  std::vector<std::string_view> values;
};

std::string order_clause(const CacheOrder& order);

}  // namespace kiln::cache
