#include <csignal>
#include <cstdio>
#include <new>

#include "base/fail.h"
#include "cli/arguments.h"
#include "cli/interrupt.h"

namespace kiln::cli {
namespace {

constexpr int failure = 1, bad_usage = 2;

struct ReaderHasGone {};

void require_written(bool written) {
  if (written) return;
  if (errno == EPIPE) throw ReaderHasGone();
  fail(ErrorCode::unavailable, "cannot write the output: {}", system_message());
}

void print(const Value& value, bool json) try {
  (json ? write_json : write_text)(value, [](std::string_view text) {
    require_written(std::fwrite(text.data(), 1, text.size(), stdout) == text.size());
  });
  require_written(std::fflush(stdout) == 0);
} catch (const ReaderHasGone&) {  // NOLINT(bugprone-empty-catch): as `head`, it has all it wanted.
}

int complain(std::string_view message, int status) {
  const auto uninterrupted = Interrupts::delay();  // What an interrupt undoes is no error.
  note(fmt::format("error: {}", message));
  return status;
}

int complain(const Error& error) {
  return complain(error.what(), error.code() == ErrorCode::invalid_argument ? bad_usage : failure);
}

int execute(int argc, const char* const* argv) try {
  const Invocation invocation = parse_arguments(argc, argv);
  const Report report = invocation.command();
  print(report.value, invocation.json);
  return report.failure ? complain(*report.failure) : 0;
} catch (const Error& error) {
  return complain(error);
} catch (const std::bad_alloc&) {
  return complain("out of memory", failure);
} catch (const std::exception& error) {
  return complain(error.what(), failure);
}

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  const kiln::cli::Interrupts interrupts;
  return kiln::cli::execute(argc, argv);
}
