// What the kernels build their objections and their `Config` from.
#pragma once

#include "lib/kernels/host.h"

namespace kiln {

// These give a reason, or nothing.
std::string_view unless_gpu(const Request& request);
/// For the kernels on matrix units. `lacks` is what the target lacks of what this one needs.
std::string_view unless_matrix_unit_serves(const Request& request, std::string_view lacks);

inline bool dims_divide(const Problem& problem, int unit) {
  return problem.head_dim % unit == 0 && problem.v_head_dim % unit == 0;
}

KernelSpec from_template(std::string_view family, std::string_view header, std::string_view type);

/// What every kernel that walks a topology needs. Head counts are launch arguments, so shapes that
/// differ in nothing else share their binaries.
void add_topology(KernelSpec& spec, const Problem& problem);
void add_layout(KernelSpec& spec, const Problem& problem);
void add_inputs(KernelSpec& spec, const Problem& problem);
void add_output(KernelSpec& spec, const Problem& problem);
/// The score, the mask and the kind of keys.
void add_masks(KernelSpec& spec, const Shape& shape);

/// All of those.
KernelSpec attention(const Request& request, std::string_view family, std::string_view header,
                     std::string_view type);

/// For the kernels that take their rows from a `work_queue`.
void add_work(KernelSpec& spec, std::string_view phase);

/// The keys of a block: `most`, unless some fewer, by steps of `unit`, divide an entry of a list.
/// Such blocks are contiguous.
int keys_within_entry(const Problem& problem, int most, int unit);

/// The query heads of a group, as a power of two up to `most`.
int group_rows(const Problem& problem, int most);

/// The blocks whose shared memory fits one processor, from 1 to `most`.
int resident_blocks(const KernelSpec& spec, const TargetInfo& target, int most);

}  // namespace kiln
