#include "lib/kernels/list.h"

namespace kiln {

extern const KernelHost append_host, block_host, block_map_host, cpu_host, hopper_host, merge_host,
    schedule_host, tile_host, warp_host;

std::vector<Vacancy> vacancies(const Problem& problem, std::string_view prefill,
                               std::string_view decode) {
  const bool declined = decode == no_decode && (!problem.paged() || problem.listed());
  if (!problem.decodes() && !decode.empty() && !declined) {
    reject("the decode kernel is forced to '{}', but {} none", decode,
           problem.listed() ? "listed keys have" : "the varlen topology has");
  }
  const Problem attended = problem.attended();
  std::vector<Vacancy> all{
      {Phase::prefill, attended, prefill, {&hopper_host, &tile_host, &warp_host, &cpu_host}}};
  if (problem.decodes() && !declined) {
    all.push_back(
        {Phase::decode, attended, decode, {&tile_host, &block_host, &warp_host, &cpu_host}});
  }
  if (problem.listed() ? problem.lists_each_query() : !problem.dense() || !declined) {
    all.push_back({Phase::merge, problem, {}, {&merge_host}});
  }
  if (problem.has_table() || problem.has_rope()) {
    all.push_back({Phase::append, problem, {}, {&append_host}});
  }
  if (!problem.dense() && !problem.listed()) {
    all.push_back({Phase::schedule, problem, {}, {&schedule_host}});
  }
  const Variant variant = problem.shape.variant;
  if (problem.shape.sparse == Sparse::blocks && variant.has_mask()) {
    all.push_back({Phase::schedule, problem, {}, {&block_map_host}});
  }
  return all;
}

}  // namespace kiln
