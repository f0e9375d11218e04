#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "lib/compile/worker/backends.h"
#include "lib/compile/worker/rtc.h"

namespace kiln::worker {
namespace {

template <class Record>
Record read_record(std::string_view code, std::size_t offset) {
  Record record{};
  if (offset + sizeof record > code.size()) {
    fail(ErrorCode::compile, "hiprtc gave a truncated code object");
  }
  std::memcpy(&record, code.data() + offset, sizeof record);
  return record;
}

/// The MessagePack note in which a code object describes its kernels.
nlohmann::json read_metadata(std::string_view code) {
  constexpr unsigned metadata_note = 32;
  const auto padded = [](std::size_t bytes) { return (bytes + 3) / 4 * 4; };
  const auto file = read_record<Elf64_Ehdr>(code, 0);
  for (int i = 0; i < file.e_phnum; ++i) {
    const auto segment = read_record<Elf64_Phdr>(code, file.e_phoff + i * sizeof(Elf64_Phdr));
    if (segment.p_type != PT_NOTE) continue;
    for (std::size_t at = segment.p_offset; at < segment.p_offset + segment.p_filesz;) {
      const auto note = read_record<Elf64_Nhdr>(code, at);
      at += sizeof note + padded(note.n_namesz);
      if (note.n_type == metadata_note) {
        return nlohmann::json::from_msgpack(code.substr(at, note.n_descsz));
      }
      at += padded(note.n_descsz);
    }
  }
  fail(ErrorCode::compile, "hiprtc gave a code object with no metadata");
}

/// Spills are counted as the scratch memory of a lane: one to a spare register costs next to
/// nothing, and an array that missed the registers is as slow as any.
Resources read_resources(std::string_view code, const std::string& entry) {
  nlohmann::json metadata = read_metadata(code);
  for (const auto& kernel : metadata["amdhsa.kernels"]) {
    if (kernel.at(".name") != entry) continue;
    return {kernel.value(".vgpr_count", 0), kernel.value(".private_segment_fixed_size", 0), 0};
  }
  return {};
}

/// The first option names it. hiprtc crashes on a chip that its compiler, comgr, does not know.
void require_chip(const Rtc& hiprtc, const Request& request) {
  hiprtc.create({"empty", "\n", {}});  // This loads comgr.
  const std::string file = already_loaded("libamd_comgr");
  if (file.empty()) return;
  const SharedLibrary comgr(file, ErrorCode::unavailable);
  const std::string wanted(cut(request.options.at(0), '=').second);
  std::size_t count = 0;
  comgr.find<int(std::size_t*)>("amd_comgr_get_isa_count")(&count);
  for (std::size_t i = 0; i < count; ++i) {
    const char* isa = "";
    comgr.find<int(std::size_t, const char**)>("amd_comgr_get_isa_name")(i, &isa);
    if (isa == "amdgcn-amd-amdhsa--" + wanted) return;
  }
  fail(ErrorCode::unavailable,
       "hiprtc ({}) knows no {}. If there is such a chip, install a newer ROCm, and set ROCM_PATH "
       "to its prefix or KILN_HIPRTC to its library",
       request.library, wanted);
}

Rtc::Program compile_with(const Rtc& hiprtc, const Source& source,
                          std::vector<std::string> options) {
  // It would warn of each of the templates' loops that it leaves rolled despite a pragma.
  options.emplace_back("-Wno-pass-failed");
  // ROCm 6.0 to 6.2 refuse this, which only saves time. They cannot be asked for their release.
  constexpr const char* shortcut = "--hiprtc-no-builtin-header";
  try {
    return hiprtc.compile(source, options);
  } catch (const Error& error) {
    if (std::strstr(error.what(), shortcut) == nullptr) throw;
  }
  std::erase(options, shortcut);
  return hiprtc.compile(source, options);
}

/// `hiprtcVersion` gives the same answer in every release, so the compiler is made to say.
std::string hiprtc_version(const Rtc& hiprtc, const std::vector<std::string>& options) {
  const Source probe{"version",
                     R"(
    #define TEXT(x) #x
    #define DOTTED(a, b, c) TEXT(a) "." TEXT(b) "." TEXT(c)
    extern "C" __attribute__((device, used)) const char version[] =
        "hiprtc " DOTTED(HIP_VERSION_MAJOR, HIP_VERSION_MINOR, HIP_VERSION_PATCH)
        ", clang " DOTTED(__clang_major__, __clang_minor__, __clang_patchlevel__);
  )",
                     {}};
  const std::string code = hiprtc.fetch(compile_with(hiprtc, probe, options), "Code");
  const std::size_t at = code.find("hiprtc ");
  if (at == std::string::npos) fail(ErrorCode::compile, "hiprtc does not tell its version");
  return code.substr(at, code.find('\0', at) - at);
}

}  // namespace

void run_hiprtc(const Request& request, Reply& reply) {
  // Its own cache would keep a second copy.
  setenv("AMD_COMGR_CACHE", "0", 1);
  // These would change the code and not the key.
  unsetenv("HIPRTC_COMPILE_OPTIONS_APPEND");
  unsetenv("HIPRTC_LINK_OPTIONS_APPEND");

  const Rtc hiprtc(request.library, "hiprtc");
  require_chip(hiprtc, request);
  if (request.source.text.empty()) {
    reply.version = hiprtc_version(hiprtc, request.options);
    return;
  }
  const Rtc::Program program = compile_with(hiprtc, request.source, request.options);
  const std::string code = hiprtc.fetch(program, "Code");
  reply.binary = {code, read_resources(code, request.source.entry), hiprtc.log(program)};
}

}  // namespace kiln::worker
