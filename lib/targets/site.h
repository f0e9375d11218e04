#pragma once

#include <memory>
#include <string>

#include "base/fail.h"
#include "kiln/target.h"

namespace kiln {

/// What a kernel was made for.
struct Site {
  std::shared_ptr<Target> target;
  std::shared_ptr<Context> context;  ///< Null if this machine lacks the target.
  std::string why_not;

  const std::shared_ptr<Context>& require_context() const {
    if (!context) {
      fail(ErrorCode::unavailable, "this kernel is for {}, and cannot run here: {}",
           target->info().name, why_not);
    }
    return context;
  }
};

}  // namespace kiln
