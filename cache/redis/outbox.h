// Work that nobody waits for. One thread of the process does it in order, and lives only while
// there is some. A forked child starts with none. At exit, what is left gets the time that `settle`
// gives, and then a warning.
#pragma once

#include <functional>

namespace kiln::cache::outbox {

/// False if too much is waiting already, or no thread can be had. `task` must not throw, and must
/// end in bounded time.
bool post(const void* owner, std::function<void()> task);

/// Waits for all of the owner's tasks.
void flush(const void* owner);

/// Waits up to 5 s for the owner's tasks, and drops those that have not begun. Returns how many it
/// dropped, once none is running.
std::size_t settle(const void* owner);

}  // namespace kiln::cache::outbox
