#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/dispatch.h"

namespace kiln {

struct KernelHost;

/// The part that a kernel plays in a launch, in the order in which they are queued.
enum class Phase : std::uint8_t { append, schedule, decode, prefill, merge };

constexpr std::string_view name(Phase phase) {
  return std::array{"append", "schedule", "decode", "prefill", "merge"}[std::size_t(phase)];
}

/// One instantiation of a template: what to compile, and what a launch must know of it.
struct KernelSpec {
  std::string name{};         ///< Such as "hopper_prefill".
  std::string entry{};        ///< The function's name, as profilers show it.
  std::string_view header{};  ///< Under templates/.
  std::string_view type{};    ///< The class template that the header defines.

  // Set by the selector.
  const KernelHost* host = nullptr;
  Phase phase{};

  int threads = 1;
  int shared_bytes = 0;
  int cluster = 1;               ///< Blocks along x.
  int blocks_per_processor = 1;  ///< That registers and shared memory leave room for.
  int rows = 0;                  ///< Of a tile of queries.
  int keys = 0;                  ///< Of a block of keys.
  int joint_heads = 1;           ///< The most KV heads that a block of a decode can take together.

  // What the schedule must know of a prefill kernel.
  int row_step = 16;       ///< Of its smallest multiply.
  float idle_cost = 0.4F;  ///< Of a key with no rows to multiply it by, against one of a full tile.
  int short_rows = 0;      ///< As `device::Packing` has it.
  int pack = 0;            ///< The heads of a group that a long prefill has in each tile. 0: all.
  bool lowers = false;     ///< It honours `device::Run::lowered`, in steps of `row_step`.
  /// Its blocks take one piece after another, so a piece that does not exist costs nothing.
  bool persistent = false;
  /// How many times longer than a decode kernel it takes over the keys of a few rows. At 1, and if
  /// it is persistent, it takes the decodes of a mixed step too.
  float slowdown = 1.3F;
  /// It is faster than a decode kernel even for one query, if its tiles may be cut.
  bool takes_decodes = false;

  /// Rows of q, k, v and out must start on a multiple of 16 bytes; of 8, where FP8 rows end on one.
  bool aligned = false;
  /// No stride of q, k or v may be negative.
  bool forward_strides = false;
  /// It can start while the decode before it runs, on the processors that that one leaves.
  bool beside_decode = false;
  /// Its binary can run the merge too, which spares a compile.
  bool merges = false;
  /// It has no binary of its own, and runs in that of this phase.
  std::optional<Phase> runs_in{};

  /// The members of its `Config`, besides `threads`, `shared_bytes` and `blocks_per_processor`.
  std::vector<std::pair<std::string_view, std::string>> types{}, constants{};
  std::vector<std::string> includes{};
  Variant variant{};

  std::vector<Knob> knobs{};

  // For a program's own template.
  std::vector<Header> headers{};
  std::size_t argument_bytes = 0;  ///< The size that its `Arguments` must have.

  void set(std::string_view constant, int value) {
    constants.emplace_back(constant, std::to_string(value));
  }
};

/// Every kernel that the launches of one shape can need.
using Selection = std::vector<KernelSpec>;

/// Null if there is none.
inline const KernelSpec* find_phase(const Selection& kernels, Phase phase) {
  const auto found = std::ranges::find(kernels, phase, &KernelSpec::phase);
  return found != kernels.end() ? &*found : nullptr;
}

}  // namespace kiln
