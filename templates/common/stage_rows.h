// Copies rows that may lie anywhere into shared memory, a warp at a time.
#pragma once

#include "common/math.h"

namespace kiln::device {

/// Run by whole warps.
KILN_FN bool all_aligned(const void* own, u32 bytes) {
  return !any_lane(bit_cast<u64>(own) % bytes != 0);
}

/// The values that one access takes from a row of `dim`.
template <class T>
constexpr int access_width(int dim) {
  return dim * sizeof(T) % 16 == 0 ? 16 / sizeof(T) : 8;
}

/// The lanes that share such a row.
template <class T>
constexpr int lanes_of_row(int dim, int depth = 16) {
  return round_up(dim, depth) > 4 * access_width<T>(dim) ? 8 : 4;
}

/// Rows at equal steps, which all lanes know alike. Those from `count` on are null.
template <class T>
struct RowRun {
  const T* first;
  i64 stride;
  int count;
};

/// How a warp walks `Rows` rows of `Dim` values, zero-padded to a multiple of `Depth`. Lane `r`
/// holds row `r` as `source`, so a page is looked up once for a row, not once for each access. A
/// null row becomes zeros. A few lanes share a row, and reach its columns at constant offsets.
template <class T, int Rows, int Dim, int Depth = 16, int RowLanes = lanes_of_row<T>(Dim, Depth),
          int Width = access_width<T>(Dim), int Threads = lanes>
struct RowWalk {
  using Element = T;
  static constexpr int rows = Rows, dim = Dim, width = Width;
  static constexpr int padded = round_up(Dim, Depth);
  static constexpr int row_lanes = RowLanes;
  static constexpr int row_step = Threads / row_lanes, column_step = row_lanes * width;
  static constexpr int steps = ceil_div(padded, column_step);

  KILN_FN explicit RowWalk(int first_row)
      : row(first_row + int(u32(thread_index()) % Threads / row_lanes)),
        first_column(int(u32(lane_index()) % row_lanes * width)) {}

  KILN_FN RowWalk(const T* source, int first_row) : RowWalk(first_row) {
    static_assert(Rows <= lanes && Threads == lanes);
    from = shuffle_wide(source, row % lanes);
    exists = from != nullptr;
  }

  /// With no shuffles, and so in half the instructions.
  KILN_FN RowWalk(RowRun<T> run, int first_row) : RowWalk(first_row) {
    from = run.first + u32(row - first_row) * run.stride + first_row * run.stride;
    exists = row < run.count;
  }

  KILN_FN int column(int step) const { return first_column + step * column_step; }

  KILN_FN bool writes(int step) const { return below(step, padded); }
  KILN_FN bool reads(int step) const { return exists && below(step, Dim); }

  KILN_FN bool below(int step, int end) const {
    return (Rows % row_step == 0 || row < Rows) &&
           ((step + 1) * column_step <= end || column(step) < end);
  }

  /// Calls `visit(step, offset)`, where the column is so far past the first.
  template <class Visit>
  KILN_FN void for_each_step(Visit visit) const {
    KILN_UNROLL
    for (int step = 0; step < steps; ++step) {
      if (below(step, Dim)) visit(step, step * column_step);
    }
  }

  /// Starts this lane's copies: see `copy_rows`.
  template <class Place>
  KILN_FN void copy(Place place) const {
    static_assert(Dim % Width == 0);
    KILN_UNROLL
    for (int step = 0; step < steps; ++step) {
      if (!writes(step)) continue;
      copy_async<width * sizeof(T)>(place(row, column(step)), from + column(step), reads(step));
    }
  }

  int row, first_column;
  const T* from = nullptr;
  bool exists = false;
};

/// The same walk, of rows that may start at any address and end anywhere in an access.
template <class Walk>
struct LooseWalk : Walk {
  using Walk::Walk;
  using T = typename Walk::Element;

  template <class Place>
  KILN_FN void copy(Place place) const {
    constexpr int per_word = 4 / sizeof(T);
    const auto has = [&](int step, int i) {
      return this->reads(step) && this->column(step) + i < Walk::dim;
    };
    if (Walk::dim % per_word == 0 && bit_cast<u64>(this->from) % 4 == 0) {
      return for_each_value<per_word>([&](int step, int i) {
        const int column = this->column(step);
        copy_async<4>(reinterpret_cast<T*>(place(this->row, column)) + i, this->from + column + i,
                      has(step, i));
      });
    }
    // All the loads come first, since the compiler would not move one past a store.
    Pack<T, Walk::width> values[Walk::steps] = {};
    for_each_value<1>([&](int step, int i) {
      if (has(step, i)) values[step].at[i] = this->from[this->column(step) + i];
    });
    for_each_value<Walk::width>([&](int step, int /*i*/) {
      *reinterpret_cast<Pack<T, Walk::width>*>(place(this->row, this->column(step))) = values[step];
    });
  }

 private:
  template <int Stride, class Visit>
  KILN_FN void for_each_value(Visit visit) const {
    KILN_UNROLL
    for (int step = 0; step < Walk::steps; ++step) {
      if (!this->writes(step)) continue;
      KILN_UNROLL
      for (int i = 0; i < Walk::width; i += Stride) visit(step, i);
    }
  }
};

/// Unless both head dims are multiples of 8, no row need be aligned.
template <class Config>
inline constexpr bool has_loose_rows = Config::head_dim % 8 != 0 || Config::v_head_dim % 8 != 0;

template <class Config, class Walk>
using WalkOf = Choose<has_loose_rows<Config>, LooseWalk<Walk>, Walk>;

/// The walk of a `RowRun` by several warps.
template <class T, int Rows, int Dim, int Threads>
using RunWalk = RowWalk<T, Rows, Dim, 16, lanes_of_row<T>(Dim), access_width<T>(Dim), Threads>;

/// `place(row, column)` gives the address of an element, in a pattern that repeats every 8 rows. So
/// accesses that are constant `laps` of those apart can share the work of one address.
template <class Place>
KILN_FN u8* laps_below(Place place, int row, int column, int laps) {
  const auto bytes = [&](int r, int c) { return reinterpret_cast<u8*>(place(r, c)); };
  return bytes(row, column) + laps * int(bytes(8, 0) - bytes(0, 0));
}

/// Goes by `copy_async`, for which the caller must wait. `place` is as above.
template <class Walk, class Source, class Place>
KILN_FN void copy_rows(Source source, Place place) {
  KILN_UNROLL
  for (int first_row = 0; first_row < Walk::rows; first_row += Walk::row_step) {
    const int laps = first_row / 8;
    Walk(source, first_row).copy([&](int row, int column) {
      return laps_below(place, row - 8 * laps, column, laps);
    });
  }
}

}  // namespace kiln::device
