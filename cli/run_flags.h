// Between the flags of `kiln run` and a workload, both ways.
#pragma once

#include "cli/commands.h"
#include "cli/cost.h"

namespace kiln::cli {

inline constexpr std::array layout_names{"contiguous", "heads-first", "sliced"};

/// Of each sequence that the flags list, as a batch of `--batch` like it.
std::vector<Sizes> sizes_of(const RunFlags& flags);

/// Throws for a flag that the shape has no use for. May compile a variant's meaning.
reference::Workload workload_of(const RunFlags& flags);

/// The command whose flags give this workload, for a shell.
std::string run_line(const reference::Workload& workload, const KernelOptions& kernel,
                     std::int64_t rows);

/// `NAME=VALUE`, where that is JSON or `LOW..HIGH`.
reference::GivenValue parse_value(const std::string& text);

}  // namespace kiln::cli
