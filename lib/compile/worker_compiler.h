#pragma once

#include <chrono>
#include <filesystem>
#include <functional>

#include "kiln/target.h"
#include "lib/compile/locate.h"
#include "lib/compile/protocol.h"

namespace kiln {

/// A compiler that runs in `kiln-compile`. Two LLVMs cannot share a process, and the host program
/// may bring its own; a process also gives a time-out, and confines a crash.
class WorkerCompiler final : public Compiler {
 public:
  struct Setup {
    std::string compiler;
    std::function<Located()> locate;
    std::vector<std::string> options;
    std::filesystem::path worker;
    std::chrono::milliseconds timeout;
    /// Only the compiler can tell whether it knows the chip, which it does when asked its version.
    bool may_lack_target = false;
  };

  explicit WorkerCompiler(Setup&& setup) : setup_(std::move(setup)) {}

  std::vector<std::string> options() const override { return setup_.options; }
  std::string version() override { return ask({}).version; }
  std::string fingerprint() override;
  std::string location() override { return setup_.locate().library; }
  Binary compile(const Source& source) override { return ask(source).binary; }

 private:
  worker::Reply ask(const Source& source) const;

  Setup setup_;
};

}  // namespace kiln
