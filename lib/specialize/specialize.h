// From a kernel's parameters to its source, and from that to its key.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/recipe.h"
#include "kiln/target.h"
#include "lib/kernels/spec.h"

namespace kiln {

/// The text of a header. A target's own takes the place of Kiln's.
std::optional<std::string_view> find_header(std::string_view path, const TargetInfo& target);

/// A few includes, a `Config` struct and an instantiation, with the headers that those need.
Source specialize(const KernelSpec& spec, const TargetInfo& target);

/// Over all that changes the code but the compiler's version. It holds no path or time.
std::string kernel_key(const Source& source, const TargetInfo& target,
                       const std::vector<std::string>& options);

/// What went into that key, by name, so that a miss can say what has changed.
cache::Recipe recipe_of(const KernelSpec& spec, const Source& source,
                        const std::vector<std::string>& options);

}  // namespace kiln
