#include "lib/manifest/record.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/file.h"
#include "base/poll.h"
#include "base/shape_fields.h"
#include "base/text.h"

namespace kiln::warm {
namespace {

/// Held to look and append as one step. Without it a line may be repeated, which does no harm, so
/// a holder that has stopped is not waited for.
class AppendLock {
 public:
  explicit AppendLock(const File& file) : descriptor_(file.descriptor()) {
    poll_until([&] { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; },
               std::chrono::seconds(1));
  }
  /// Closing would not release it if a child had been forked meanwhile.
  ~AppendLock() { flock(descriptor_, LOCK_UN); }
  AppendLock(const AppendLock&) = delete;
  AppendLock& operator=(const AppendLock&) = delete;

 private:
  int descriptor_;
};

/// Whether it is lines of JSON, of which the first has the record's key or was cut short in that. A
/// script or a manifest may well mention the key.
bool can_be_added_to(std::string_view held) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (held.starts_with(byte_order_mark)) held.remove_prefix(byte_order_mark.size());
  if (trimmed(held).empty()) return true;
  std::vector<std::string_view> lines = split(held, '\n');
  for (std::string_view& line : lines) line = trimmed(line);
  std::erase_if(lines, [](auto line) { return line.empty() || line.starts_with('#'); });
  const auto is_object = [](std::string_view line) { return line.starts_with('{'); };
  if (lines.empty() || !std::ranges::all_of(lines, is_object)) return false;

  const std::string key = fmt::format("\"{}\"", record_key);
  const std::string_view first = lines[0].substr(1);
  // A tool may have sorted the keys.
  return key.starts_with(first) || (first.find(key) != std::string_view::npos &&
                                    first.find("\"shapes\"") == std::string_view::npos);
}

void append_once(const std::filesystem::path& path, const std::string& line) {
  const File file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  struct stat status{};
  if (!file || fstat(file.descriptor(), &status) != 0) reject("{}", system_message());
  if (!S_ISREG(status.st_mode)) return file.write(line + '\n');
  if (status.st_size + line.size() + 2 > PrewarmPlan::max_file_bytes) reject("it is full");

  const AppendLock lock(file);
  const std::string held = file.read_all();
  if (!can_be_added_to(held)) reject("it holds something else");
  if (held.find(line) != std::string::npos) return;
  // A writer that was killed in the middle of its line must not spoil this one.
  file.write(fmt::format("{}{}\n", held.empty() || held.ends_with('\n') ? "" : "\n", line));
}

}  // namespace

std::string record_line(const KernelRequest& request) {
  using Line = nlohmann::ordered_json;
  Line line{{record_key, record_version}};
  for_each_stated(request, [&]<class T>(ShapeField field, const T& value) {
    if constexpr (std::is_same_v<T, Variant>) {
      line[field.name] = Line::parse(value.json());
    } else {
      line[field.name] = value;
    }
  });
  return line.dump(-1, ' ', false, Line::error_handler_t::replace);
}

void Recorder::add(const KernelRequest& request) {
  if (options_.record.empty()) return;
  try {
    append_once(options_.record, record_line(request));
  } catch (const Error& error) {
    omit(describe(request), error.what());
  }
}

void Recorder::omit(std::string_view what, std::string_view why) {
  if (options_.record.empty()) return;
  options_.log(warned_.exchange(true) ? LogLevel::info : LogLevel::warning,
               fmt::format("cannot record {} in {}: {}", what, options_.record.string(), why));
}

}  // namespace kiln::warm
