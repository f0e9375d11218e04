// Quantised keys and values with scales for each token. kv/plain.h gives the contract.
#pragma once

#include "kv/codes.h"
#include "kv/fp8.h"

namespace kiln::device {

/// Each `Group` values of type `T`, or with 0 all of a row's, share a scale of type `S`. From
/// column `TailStart` on they are stored as they are, in the type `Q` of the queries. The tensor's
/// own scale applies on top.
template <class T, class S, int Group, int TailStart, class Q>
struct ScaledKv : Fp8Kv<T> {
  using Value = float;
  static constexpr bool fits_bf16 =
      same<Q, bf16> && (same<S, ue8m0> || (same<T, fp4> && same<S, fp8>));

  /// Values lie on multiples of 4 bytes, and the tail on multiples of 16.
  struct Row {
    u8* values = nullptr;
    S* scales = nullptr;
    Q* tail = nullptr;

    KILN_FN explicit operator bool() const { return values != nullptr; }
  };

  KILN_FN static Row row(const Store& store, KvPlace place, u32 head) {
    return {store.at<u8>(place.outer, place.row, head),
            store.scales.at<S>(place.outer, place.row, head),
            store.tail.at<Q>(place.outer, place.row, head)};
  }
  KILN_FN static Row row_within(void* bytes) {
    return {static_cast<u8*>(bytes), static_cast<S*>(bytes), static_cast<Q*>(bytes)};
  }

  KILN_FN static const void* address(const Row& row, int column) {
    if (column >= TailStart) return row.tail + (column - TailStart);
    return word_at(row.values, column);
  }

  template <int Dim>
  KILN_FN static void prefetch(const Row& row) {
    constexpr int quantised = min(Dim, TailStart);
    prefetch_bytes<quantised / per_word * 4>(row.values);
    prefetch_line(row.scales);
    if constexpr (Dim > quantised) prefetch_bytes<(Dim - quantised) * sizeof(Q)>(row.tail);
  }

  /// Up to 16, from a multiple of that count.
  template <int N>
  KILN_FN static void load(float (&to)[N], const Row& row, int column) {
    if (column >= TailStart) return widen_tail<N>(to, row, column);
    const u32* words = word_at(row.values, column);
    const int first = N % per_word == 0 ? 0 : int(u32(column) % per_word);
    const float scale = widen(row.scales[group_of(column)]);
    KILN_UNROLL
    for (int i = 0; i < N; ++i) {
      to[i] = Code<T>::decode(words[i / per_word], first + i % per_word) * scale;
    }
  }

  /// Rows are whole vectors of any CPU, so `Count` is one of those.
  template <int Count>
  KILN_FN static void unpack(float* to, const Row& row, int column) {
    if (column >= TailStart) return widen_tail<Count>(to, row, column);
    decode_vector(to, reinterpret_cast<const T*>(row.values) + u32(column) * Code<T>::bits / 8,
                  row.scales[group_of(column)]);
  }

  template <class To>
  static constexpr bool copies_to = false;

  static constexpr int tail_start = TailStart;

  using Unit = Pack<u32, Code<T>::bits / 2>;
  using Scale = S;

  KILN_FN static const u8* codes_of(const Row& row) { return row.values; }
  static constexpr int alignment = 4;

  /// A null row's are read too: after a load that might not happen, ptxas waits for it at once.
  KILN_FN static auto scales_of_lane(const Row& own, int lane) {
    static constexpr S zeros[TailStart / 16]{};
    const S* scales = shuffle_wide<const S*>(own ? own.scales : zeros, lane);
    return [scales](int column) { return scales[group_of(column)]; };
  }

  template <class To>
  KILN_FN static void widen_unit(Words (&wide)[2], const Unit& unit, S scale) {
    dequantise<T, To>(wide, unit.at, widen(scale));
  }

  template <int Dim>
  static constexpr int group_size = Group != 0 ? Group : min(Dim, TailStart);

  /// A GPU has lanes to spare, so each takes a part of a group, and finds its scale for itself.
  template <int Dim, int N>
  static constexpr int run = lanes > 1 ? 16 : group_size<Dim>;

  template <class From, int Dim, int N, class Read>
  KILN_FN static void store(const Row& row, int column, Read read, float tensor_scale) {
    if (column >= TailStart) {
      return read_packs<Dim, N>(read, column, run<Dim, N>, [&](int at, const float* x) {
        Q* __restrict tail = row.tail + (at - TailStart);
        KILN_SIMD(N)
        for (int i = 0; i < N; ++i) tail[i] = narrow<Q>(x[i] / tensor_scale);
      });
    }
    const int group_start = int(group_of(column)) * Group;
    float peaks[N] = {}, peak = 0;
    read_packs<Dim, N>(read, group_start, group_size<Dim>, [&](int, const float* x) {
      KILN_SIMD(N)
      for (int i = 0; i < N; ++i) peaks[i] = fmax(peaks[i], abs(x[i]));
    });
    KILN_UNROLL
    for (const float each : peaks) peak = fmax(peak, each);
    const S stored = scale_for<S>(abs(peak / tensor_scale) / Code<T>::largest);
    if (column == group_start) row.scales[group_of(column)] = stored;

    const float scale = widen(stored);
    u32 word = 0;
    read_packs<Dim, N>(read, column, run<Dim, N>, [&](int at, const float* x) {
      u32 codes[N];
      KILN_SIMD(N)
      for (int i = 0; i < N; ++i) {
        codes[i] = Code<T>::encode(scale != 0 ? x[i] / tensor_scale / scale : 0);
      }
      KILN_UNROLL
      for (int i = 0; i < N; ++i) {
        word = word >> Code<T>::bits | codes[i] << (32 - Code<T>::bits);
        if (u32(at + i) % per_word == per_word - 1) *word_at(row.values, at + i) = word;
      }
    });
  }

 private:
  static constexpr int per_word = 32 / Code<T>::bits;

  KILN_FN static u32 group_of(int column) { return Group != 0 ? u32(column) / max(Group, 1) : 0; }

  template <int Count>
  KILN_FN static void widen_tail(float* to, const Row& row, int column) {
    KILN_SIMD(Count)
    for (int i = 0; i < Count; ++i) to[i] = widen(row.tail[column - TailStart + i]);
  }

  /// Calls `visit(column, values)` for each N of `count` columns, up to the row's end.
  template <int Dim, int N, class Read, class Visit>
  KILN_FN static void read_packs(Read read, int first, int count, Visit visit) {
#pragma unroll 2
    for (int at = first; at < min(first + count, Dim); at += N) {
      float values[N];
      read(values, at);
      visit(at, values);
    }
  }

  template <class Byte>
  KILN_FN static auto* word_at(Byte* values, int column) {
    using Word = Choose<same<Byte, u8>, u32, const u32>;
    return reinterpret_cast<Word*>(values) + u32(column) / per_word;
  }
};

}  // namespace kiln::device
