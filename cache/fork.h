#pragma once

#include <shared_mutex>

namespace kiln::cache {

/// A `fork` on another thread waits while the result lives. A child must not inherit a held mutex,
/// or an open database: SQLite would believe that it has its parent's file locks. Never take two on
/// one thread, and call none of the program's code meanwhile.
[[nodiscard]] std::shared_lock<std::shared_mutex> delay_forks();

}  // namespace kiln::cache
