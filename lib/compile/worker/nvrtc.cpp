#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "lib/compile/worker/backends.h"
#include "lib/compile/worker/rtc.h"

namespace kiln::worker {
namespace {

/// The first option names it.
void require_architecture(const Rtc& nvrtc, const Request& request) {
  const int wanted = number_after(request.options.at(0), "sm_");
  int count = 0;
  nvrtc.find<int(int*)>("GetNumSupportedArchs")(&count);
  std::vector<int> known(count);
  nvrtc.find<int(int*)>("GetSupportedArchs")(known.data());
  if (std::ranges::count(known, wanted) != 0) return;
  fail(
      ErrorCode::unavailable,
      "NVRTC {}.{} ({}) knows no sm_{}, only sm_{}. If there is such a chip, install an NVRTC that "
      "knows it (`pip install --upgrade nvidia-cuda-nvrtc`), or set KILN_NVRTC to one",
      nvrtc.major(), nvrtc.minor(), request.library, wanted, fmt::join(known, ", sm_"));
}

}  // namespace

void run_nvrtc(const Request& request, Reply& reply) {
  const Rtc nvrtc(request.library, "nvrtc");
  require_architecture(nvrtc, request);
  const std::string release = fmt::format("{}.{}", nvrtc.major(), nvrtc.minor());
  // NVRTC opens this by its bare name, which finds nothing in a wheel's directory.
  const auto builtins = std::filesystem::canonical(request.library)
                            .replace_filename("libnvrtc-builtins.so." + release);
  dlopen(builtins.c_str(), RTLD_NOW);

  // A header from the working directory would not be part of the key.
  std::vector<std::string> options{"--ptxas-options=-v", "--no-source-include"};
  const int number = nvrtc.major() * 100 + nvrtc.minor();
  // These call a structured binding unused, even where its other name is used.
  if (number < 1206) options.emplace_back("--diag-suppress=177");
  // Its own cache would keep a second copy, and leave out the report.
  if (number >= 1209) options.emplace_back("--no-cache");
  // Saves 12 ms on the declarations of textures and the device runtime, which only a custom kernel
  // can want.
  const auto custom = [](const Header& header) { return header.path.starts_with("custom/"); };
  if (number >= 1204 && std::ranges::none_of(request.source.headers, custom)) {
    options.emplace_back("--minimal");
  }

  if (request.source.text.empty()) {
    // The patch release changes the code, and only the banner of PTX tells it.
    const std::string ptx = nvrtc.fetch(nvrtc.compile({"empty", "", {}}, options), "PTX");
    reply.version = fmt::format("nvrtc {}.{}", release, number_after(ptx, "V" + release + "."));
    return;
  }
  options.insert(options.end(), request.options.begin(), request.options.end());
  const Rtc::Program program = nvrtc.compile(request.source, options);
  const std::string log = nvrtc.log(program);
  reply.binary = {nvrtc.fetch(program, "CUBIN"),
                  {number_after(log, ": Used "), number_after(log, " bytes stack frame, "), 0},
                  log};
}

}  // namespace kiln::worker
