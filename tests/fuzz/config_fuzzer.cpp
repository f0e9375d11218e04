// Hugging Face configs. Its seeds, and not this code, keep it to that kind of file.
#include "tests/fuzz/plan.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::fuzz::check_file(kiln::fuzz::as_text(data, size), {.tp = {1 + std::int64_t(size % 2)}});
  return 0;
}
