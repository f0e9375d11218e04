#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/report.h"
#include "kiln/kernel.h"

namespace kiln::cli {

/// The binaries that a command fetched, and where they came from.
class BinaryTally {
 public:
  void add(const std::string& target, const std::vector<BinaryInfo>& binaries) {
    for (const BinaryInfo& binary : binaries) {
      ++(binary.compiled ? compiled_ : cached_);
      table_.push_back({key_field(binary.key),
                        {"target", target},
                        {"kernel", binary.kernel},
                        {"compiled", binary.compiled}});
    }
  }

  Record fields() const {
    return {{"compiled", compiled_}, {"cached", cached_}, {"binaries", table_}};
  }

 private:
  std::int64_t compiled_ = 0, cached_ = 0;
  Table table_;
};

}  // namespace kiln::cli
