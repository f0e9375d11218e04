// Requests, as the `kiln prewarm` command spells them.
#pragma once

#include "kiln/options.h"
#include "kiln/prewarm.h"
#include "kiln/target.h"

namespace kiln::warm {

/// A line for a shell that caches the request where a runtime with these options will find it.
std::string command(const KernelRequest& request, Compiler& compiler,
                    const RuntimeOptions& options);

}  // namespace kiln::warm
