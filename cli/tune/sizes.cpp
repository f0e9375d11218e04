#include "cli/tune/sizes.h"

#include <cmath>
#include <set>
#include <tuple>

namespace kiln::cli {
namespace {

using Counts = std::vector<std::int64_t>;

/// What keeps a kind of device busy, for no longer than a timing needs.
struct Load {
  Counts prefill_keys, decode_keys;  ///< Of a sequence.
  std::int64_t prefill_queries;      ///< Of a launch.
  double decode_bytes;               ///< Likewise.
  double cold_bytes;                 ///< Well past the last cache.
};

Load load_for(const Space& space) {
  if (space.target.device_kind == DeviceKind::cpu) return {{256, 1024}, {2048}, 1024, 32e6, 256e6};
  return {{512, 2048, 8192}, {1024, 8192}, 8192, 256e6, 1e9};
}

Counts batches(const Space& space, const TuneFlags& flags, const Sizes& one) {
  const Load load = load_for(space);
  if (space.decode) {
    const double filling = load.decode_bytes / launch_cost(space.shape, one).kv_bytes;
    return flags.batch.empty() ? Counts{std::llround(std::clamp(filling, 1.0, 256.0))}
                               : flags.batch;
  }
  const std::int64_t filling = std::max<std::int64_t>(load.prefill_queries / one.lengths.q, 1);
  if (flags.batch.empty()) return {filling};
  // A batch that is meant for the decode would take long, and show nothing new.
  Counts capped = flags.batch;
  for (std::int64_t& batch : capped) batch = std::min(batch, 4 * filling);
  return capped;
}

}  // namespace

std::vector<Sizes> sizes_to_time(const Space& space, const TuneFlags& flags) {
  const Load load = load_for(space);
  const auto given_or = [](const Counts& given, const Counts& usual) {
    return given.empty() ? usual : given;
  };
  const Mask mask = space.shape.mask;
  const Window visible{mask == Mask::window ? flags.window_left : -1, mask == Mask::full ? -1 : 0};

  std::vector<Sizes> all;
  std::set<std::tuple<std::int64_t, std::int64_t, std::int64_t>> seen;
  for (const auto keys : given_or(flags.seq, space.decode ? load.decode_keys : load.prefill_keys)) {
    for (const auto queries : given_or(flags.q_len, {space.decode ? 1 : keys})) {
      Sizes sizes{1, {std::min(queries, keys), keys}, visible, 0};
      const bool short_enough = sizes.lengths.q <= max_decode_queries;
      if ((shape_has_decode(space.shape) && short_enough) != space.decode) continue;
      for (const std::int64_t batch : batches(space, flags, sizes)) {
        sizes.batch = batch;
        if (seen.emplace(batch, sizes.lengths.q, keys).second) all.push_back(sizes);
      }
    }
  }
  return all;
}

std::vector<reference::Lengths> awkward_lengths(const Space& space) {
  if (space.shape.topology == Topology::dense) {
    return std::vector<reference::Lengths>(
        2, space.decode ? reference::Lengths{3, 1301} : reference::Lengths{211, 419});
  }
  if (space.decode) return {{1, 1301}, {3, 77}, {1, 1}, {max_decode_queries, 290}};
  return {{211, 419}, {19, 19}, {67, 131}};
}

int copies_to_time(const Space& space, const Cost& cost) {
  // Inputs that need more than this are so small that the launch itself is most of the time.
  constexpr double most = 256;
  return space.decode ? int(std::min(std::ceil(load_for(space).cold_bytes / cost.kv_bytes), most))
                      : 1;
}

}  // namespace kiln::cli
