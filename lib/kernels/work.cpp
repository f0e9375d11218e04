#include "lib/kernels/work.h"

#include <algorithm>

namespace kiln {
namespace {

/// For each KV head. Only of a dense launch is the count exact.
std::int64_t most_pieces(const KernelSpec& spec, const Launch& launch) {
  const device::Params& p = launch.params;
  const std::int64_t rows = std::int64_t{p.q_tokens} * p.group, batch = p.batch;
  if (launch.problem.dense()) {
    return p.queue.count > 0 ? p.queue.dense[device::dense_runs - 1].pieces_end
                             : batch * ceil_div<std::int64_t>(rows, spec.rows);
  }
  // With no plan, these are the slots that `Ragged::find_tile` hands out.
  if (p.queue.count == 0) return rows / spec.rows + batch;
  // The last tile of each run may be partial.
  const device::Machine& machine = launch.planning.machine;
  const std::int64_t members = machine.all_partials - machine.cut_partials;
  return (rows + members * p.group) / spec.rows + p.queue.count + machine.cut_pieces;
}

}  // namespace

void bind_work_queue(const KernelSpec& spec, const Launch& launch, Command& command) {
  const int kv_heads = launch.problem.kv_heads;
  if (spec.phase == Phase::decode && launch.decodes()) {
    const device::Decode& plan = launch.params.decode;
    const std::int64_t width = std::int64_t{kv_heads} * plan.row_tiles * plan.splits;
    auto& params = command.set<device::Params>(width, plan.shares, launch.params);
    params.decode.step = device::Step::decode;
    params.next_runs_beside = launch.prefills && launch.prefill().beside_decode;
    share_padding(params, command);
  } else if (spec.phase == Phase::prefill && launch.prefills) {
    const device::Params& p = launch.params;
    auto& params = launch.problem.listed()
                       ? command.set<device::Params>(p.lists.pieces, 1, p)
                       : command.set<device::Params>(kv_heads, most_pieces(spec, launch), p);
    if (!launch.decodes()) share_padding(params, command);
  }
}

void share_padding(device::Params& params, const Command& command) {
  constexpr std::int64_t most = 256;  // Each of them reads all the offsets.
  const auto [x, y, z] = command.grid.extent;
  device::Padding& padding = params.padding;
  if (padding.out || padding.lse) padding.blocks = int(std::min(std::min(x, most) * y, most));
  padding.grid_width = x;
}

}  // namespace kiln
