#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

#include "base/fail.h"

namespace kiln {

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::in_memory(const char* name, std::string_view content) {
  File file(memfd_create(name, MFD_CLOEXEC));
  if (file && file.descriptor_ < lowest_descriptor) {
    file = File(fcntl(file.descriptor_, F_DUPFD_CLOEXEC, lowest_descriptor));
  }
  if (!file) fail(ErrorCode::unavailable, "cannot make a file in memory: {}", system_message());
  file.write(content);
  return file;
}

std::string File::path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      fail(ErrorCode::unavailable, "cannot write a file: {}", system_message());
    }
  }
}

std::string File::read_all() const {
  std::string content;
  std::array<char, 16384> block{};
  while (true) {
    const ssize_t got = pread(descriptor_, block.data(), block.size(), off_t(content.size()));
    if (got == 0) return content;
    if (got > 0) {
      content.append(block.data(), got);
    } else if (errno != EINTR) {
      fail(ErrorCode::unavailable, "cannot read a file: {}", system_message());
    }
  }
}

}  // namespace kiln
