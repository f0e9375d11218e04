#include "cli/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

#include "base/environment.h"
#include "cli/report.h"

namespace kiln::cli {

Progress::Progress() : terminal_(isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb") {}

void Progress::advance(std::size_t done, std::size_t total, std::string_view unit) {
  constexpr std::size_t width = 30;
  count_ = fmt::format("{}/{}", done, total);
  const std::string filled(total == 0 ? width : width * done / total, '#');
  bar_ = fmt::format("[{:.<{}}] {} {}, {:.0f} s", filled, width, count_, unit, watch_.seconds());
  draw(bar_);
}

void Progress::say(std::string_view text) const {
  draw("");
  note(terminal_ ? std::string(text) : fmt::format("[{}] {}", count_, text));
  draw(bar_);
}

void Progress::draw(std::string_view bar) const {
  if (!terminal_) return;
  // A line that wraps could not be erased.
  if (winsize size{}; ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0) {
    bar = bar.substr(0, size.ws_col - 1);
  }
  std::fputs(fmt::format("\r\033[K{}", bar).c_str(), stderr);
}

}  // namespace kiln::cli
