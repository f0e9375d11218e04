// How K and V are stored. `Config::KV` is a format such as this one, and the main loops reach a
// row's values through it alone. Each function says what another format must do.
#pragma once

#include "common/math.h"
#include "topology/sequence.h"

namespace kiln::device {

/// Values of type `T`, as they are.
template <class T>
struct PlainKv {
  using Element = T;  ///< What strides count.
  using Value = T;    ///< The narrowest type that holds a value.
  using Row = T*;     ///< A head's key or value. It starts as null, and tests false if it is.

  /// Whether a bf16 holds each value exactly.
  static constexpr bool fits_bf16 = same<T, bf16> || is_fp8<T>;

  KILN_FN static Row row(const Store& store, KvPlace place, u32 head) {
    return store.at<T>(place.outer, place.row, head);
  }
  /// One whose every part lies in these bytes.
  KILN_FN static Row row_within(void* bytes) { return static_cast<T*>(bytes); }

  // For a query head: what its scores, and its sums of values, must still be multiplied by.
  KILN_FN static float key_scale(const Params& /*p*/, const Sequence& /*s*/, int /*head*/) {
    return 1;
  }
  KILN_FN static float value_scale(const Params& /*p*/, const Sequence& /*s*/, int /*head*/) {
    return 1;
  }

  KILN_FN static const Element* address(const Element* row, int column) { return row + column; }

  /// All that is stored for a row of `Dim`.
  template <int Dim>
  KILN_FN static void prefetch(const Element* row) {
    prefetch_bytes<Dim * sizeof(T)>(row);
  }

  /// N values in one access, which is aligned for a pack of N.
  template <int N>
  KILN_FN static void load(float (&to)[N], const Element* row, int column) {
    load_floats(to, row + column);
  }

  /// `Count` values, at any alignment.
  template <int Count>
  KILN_FN static void unpack(Value* to, const Element* row, int column) {
    KILN_MEMCPY(to, row + column, Count * sizeof(T));
  }

  /// Whether rows become operands of type `To` by a mere copy, which `copy_async` or TMA can make.
  /// If not, they go by kv/relay.h.
  template <class To>
  static constexpr bool copies_to = same<To, T>;

  /// The columns of a row of `Dim` that one thread must append together, if it reads N at a time.
  template <int Dim, int N>
  static constexpr int run = N;

  /// Appends the run that starts at `column`, under the tensor's `scale`. `read(values, column)`
  /// gives N values that came as `From`.
  template <class From, int Dim, int N, class Read>
  KILN_FN static void store(Row row, int column, Read read, float /*scale*/) {
    float values[N];
    read(values, column);
    store_floats(row + column, values);
  }
};

/// A head's row of `p.k` or `p.v`, or null.
template <class KV>
KILN_FN typename KV::Row row_at(const Params& p, const Store& store, KvPlace place, int head) {
  if (!place.exists) return {};
  return place.extra ? KV::row(p.pools.extra, place, head) : KV::row(store, place, head);
}

/// A head's key, and unless it is `latent` its value.
template <class Config>
KILN_FN void prefetch_key(const Params& p, KvPlace place, int head, bool latent) {
  using KV = typename Config::KV;
  if (!place.exists) return;
  KV::template prefetch<Config::head_dim>(row_at<KV>(p, p.k, place, head));
  if (!latent) KV::template prefetch<Config::v_head_dim>(row_at<KV>(p, p.v, place, head));
}

}  // namespace kiln::device
