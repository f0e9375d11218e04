// What a target with kernels of its own cannot do.
#include "kiln/external.h"

#include "base/fail.h"

namespace kiln {

std::shared_ptr<Module> ExternalContext::load(const std::string& entry, const Binary& /*binary*/) {
  fail(ErrorCode::unavailable, "{} runs kernels of its own, and cannot load {}",
       to_string(device()), entry);
}

Compiler& ExternalTarget::compiler() {
  fail(ErrorCode::unavailable,
       "the target {} runs attention kernels of its own, and has no compiler", info().name);
}

}  // namespace kiln
