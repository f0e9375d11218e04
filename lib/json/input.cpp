#include "lib/json/input.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "kiln/prewarm.h"

namespace kiln::warm {

std::filesystem::path file_at(const std::filesystem::path& given) {
  std::filesystem::path path = expanded(given);
  std::error_code ignored;
  if (!is_directory(path, ignored)) return path;
  // A model in the Hugging Face cache has a folder for each revision, and names the current one.
  if (const auto main = path / "refs" / "main"; is_regular_file(main, ignored)) {
    return path / "snapshots" / trimmed(read_bytes(main)) / "config.json";
  }
  return path / "config.json";
}

std::string read_bytes(const std::filesystem::path& file) {
  const File input(file == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                               : open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input) reject("{}", system_message());
  std::string bytes;
  std::array<char, 16384> block{};
  while (bytes.size() <= PrewarmPlan::max_file_bytes) {
    const ssize_t got = read(input.descriptor(), block.data(), block.size());
    if (got == 0) return bytes;
    if (got > 0) {
      bytes.append(block.data(), got);
    } else if (errno != EINTR) {
      reject("{}", system_message());
    }
  }
  reject("it is over the size limit of {} MiB", PrewarmPlan::max_file_bytes >> 20);
}

std::string to_utf8(std::string_view bytes) {
  using namespace std::string_view_literals;
  using Mark = std::pair<std::string_view, const char*>;
  constexpr auto marks = std::to_array<Mark>({{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                              {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                              {"\xFF\xFE", "UTF-16LE"},
                                              {"\xFE\xFF", "UTF-16BE"},
                                              {"\xEF\xBB\xBF", "UTF-8"},
                                              {"", "UTF-8"}});
  const auto [mark, encoding] =
      *std::ranges::find_if(marks, [&](const Mark& m) { return bytes.starts_with(m.first); });

  iconv_t converter = iconv_open("UTF-8", encoding);
  if (converter == iconv_t(-1)) reject("this system cannot decode {}; save it as UTF-8", encoding);
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data()) + mark.size();
  char* to = text.data();
  std::size_t left = bytes.size() - mark.size(), room = text.size();
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);

  if (left != 0) {
    reject("line {} is not {} text; save it as UTF-8", 1 + std::ranges::count(text, '\n'),
           encoding);
  }
  if (text.find('\0') != std::string::npos) reject("it holds NUL bytes; save it as UTF-8 text");
  return text;
}

}  // namespace kiln::warm
