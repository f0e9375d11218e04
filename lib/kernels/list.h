#pragma once

#include "lib/kernels/host.h"

namespace kiln {

/// A phase that a shape needs, and the kernels that may serve it.
struct Vacancy {
  Phase phase;
  Problem problem;                         ///< As this phase meets it.
  std::string_view forced;                 ///< By the caller. May be empty.
  std::vector<const KernelHost*> kernels;  ///< The fastest first.
};

/// In the order in which they are reported. `prefill` and `decode` are those of `KernelOptions`.
std::vector<Vacancy> vacancies(const Problem& problem, std::string_view prefill,
                               std::string_view decode);

}  // namespace kiln
