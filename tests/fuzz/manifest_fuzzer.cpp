// Manifests and records. Its seeds, and not this code, keep it to those kinds of file.
#include "tests/fuzz/plan.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::check_file(kiln::fuzz::as_text(data, size), {});
  return 0;
}
