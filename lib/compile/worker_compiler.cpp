#include "lib/compile/worker_compiler.h"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "lib/compile/process.h"

namespace kiln {
namespace {

/// The change time and the inode tell a replaced file even if its size and mtime were kept.
std::string stamp_of(const std::filesystem::path& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return {};
  return fmt::format("{} {} {} {}.{}", path.string(), file.st_ino, file.st_size,
                     file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

}  // namespace

std::string WorkerCompiler::fingerprint() {
  const std::filesystem::path library = location();
  std::string stamp = stamp_of(library);
  if (stamp.empty()) return {};
  // hiprtc is a thin layer over comgr, which is a package of its own, in the same folder.
  if (setup_.compiler == "hiprtc") stamp += " " + stamp_of(library.parent_path());
  if (setup_.may_lack_target) stamp += fmt::format(" {}", fmt::join(setup_.options, " "));
  return stamp;
}

worker::Reply WorkerCompiler::ask(const Source& source) const {
  const worker::Request request{setup_.compiler, setup_.locate().require(), setup_.options, source};
  worker::Reply reply =
      worker::decode_reply(run_worker(setup_.worker, encode(request), setup_.timeout));
  if (reply.error) throw Error(*reply.error, reply.message);
  if (source.text.empty() ? reply.version.empty() : reply.binary.code.empty()) {
    fail(ErrorCode::worker, "kiln-compile replied with neither a result nor an error");
  }
  return reply;
}

}  // namespace kiln
