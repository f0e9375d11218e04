#pragma once

#include <chrono>
#include <filesystem>
#include <string_view>
#include <thread>

#include "base/file.h"

namespace kiln::cache {

/// Excludes other threads and processes from one name in a cache directory. The system releases it
/// if its holder dies, and a waiter breaks it if its holder shows no sign of life for 3 s. It only
/// ever saves repeated work: where it cannot be had in time, or at all, the caller goes on without
/// it.
class Lock {
 public:
  Lock(const std::filesystem::path& directory, std::string_view name,
       std::chrono::milliseconds patience);
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  bool held() const { return bool(file_); }

  /// Removes the files that killed holders have left.
  static void sweep(const std::filesystem::path& directory);
  /// Removes this process's. After that, to take or drop one never returns.
  static void abandon_all();

 private:
  void remove_file() const;

  std::filesystem::path path_;
  File file_;
  std::jthread heart_;
};

}  // namespace kiln::cache
