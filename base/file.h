// File descriptors, and files that live in memory.
#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace kiln {

/// Owns a descriptor. Failures throw `ErrorCode::unavailable`.
class File {
 public:
  /// Of a file in memory. A program that has closed its standard streams may still print to their
  /// numbers, and a child's first descriptors are overwritten as it starts.
  static constexpr int lowest_descriptor = 4;

  explicit File(int descriptor = -1) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  /// Needs no writable directory, and leaves nothing behind. Closed on exec.
  static File in_memory(const char* name, std::string_view content = {});

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  /// A name by which this process can open it again.
  std::string path() const;

  void write(std::string_view bytes) const;
  std::string read_all() const;

 private:
  int descriptor_;
};

}  // namespace kiln
