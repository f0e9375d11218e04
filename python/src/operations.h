// The operations on Python tensors. Each needs the GIL, and releases it to compile and to launch.
#pragma once

#include <nanobind/nanobind.h>

#include "kiln/kernel.h"
#include "python/src/convert.h"

namespace kiln::python {

/// Returns `out`, or `(out, lse)`. If `kernel` is null, the tensors and keywords decide the shape.
nb::object attend(Topology topology, const Kernel* kernel, nb::handle q, nb::handle k, nb::handle v,
                  const nb::dict& keywords);

/// Likewise, for a paged step. Returns `(memory, made_for)`; with a schedule to refill, the first
/// is None.
nb::object schedule(const Kernel* kernel, nb::handle q, nb::handle k, nb::handle v,
                    const nb::dict& keywords);

/// Returns `(out, lse)`.
nb::object merge(nb::handle out_a, nb::handle lse_a, nb::handle out_b, nb::handle lse_b,
                 nb::handle out, nb::handle lse);

/// Returns `out`.
nb::object quantize(nb::handle x, nb::handle scale, nb::handle hadamard, nb::handle out);

void write_cache(nb::handle k, nb::handle v, nb::handle k_cache, nb::handle v_cache,
                 const nb::dict& keywords);

/// Fills the lists that the keywords give.
void map_blocks(Topology topology, nb::handle q, nb::handle k, nb::handle v,
                const nb::dict& keywords);

}  // namespace kiln::python
