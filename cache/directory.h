// What the cache asks of the place where it lives. Failures throw `ErrorCode::cache`.
#pragma once

#include <filesystem>

namespace kiln::cache {

/// Creates a directory that only this user can enter, unless it exists.
void create_private_directory(const std::filesystem::path& directory);

/// Throws if it exists, and anyone but this user and root can write to it.
void require_private(const std::filesystem::path& path);

/// The mode for a file in the directory: whoever may write to the one may write to the other.
std::filesystem::perms file_mode_in(const std::filesystem::path& directory);

/// Whether other machines may have it open, which memory that is mapped from a file cannot span.
bool on_network(const std::filesystem::path& directory);

}  // namespace kiln::cache
