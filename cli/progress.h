#pragma once

#include <string>
#include <string_view>

#include "cli/stopwatch.h"

namespace kiln::cli {

/// On standard error: lines that stay, and below them a bar if that is a terminal.
class Progress {
 public:
  Progress();
  ~Progress() { draw(""); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  bool has_bar() const { return terminal_; }
  void advance(std::size_t done, std::size_t total, std::string_view unit);
  /// Without a terminal, the line also says how far the work is.
  void say(std::string_view text) const;

 private:
  void draw(std::string_view bar) const;

  bool terminal_;
  Stopwatch watch_;
  std::string count_, bar_;
};

}  // namespace kiln::cli
