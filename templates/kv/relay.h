// Makes operands of quantised rows. Their codes are copied, as they are, to the start of the rows
// that they will fill, and are widened there. So a load in flight takes no registers, and no more
// shared memory.
#pragma once

#include "common/stage_rows.h"

namespace kiln::device {

/// One lane's part in a warp's `Rows` rows of `Dim` values, which become `To`. Lane `r` holds row
/// `r` as its `own`, and `place(row, column)` gives the address of that operand. kv/fp8.h says what
/// this asks of `KV`.
///
/// Beside `wgmma`, a shuffle or a read of shared memory takes over a hundred cycles. So each is
/// started well before its use.
template <class KV, class To, int Rows, int Dim>
class Relay {
  using Row = typename KV::Row;
  using Unit = typename KV::Unit;
  static constexpr int coded = min(Dim, KV::tail_start), bytes = coded / 16 * sizeof(Unit);
  // To widen, four lanes share a row, and each takes one unit in each step.
  static constexpr int pass_rows = lanes / 4, steps = ceil_div(coded, 64);
  static constexpr int units = ceil_div(Rows, pass_rows) * steps;
  static_assert(Dim % 16 == 0);

 public:
  /// Of this lane's units.
  struct Scales {
    typename KV::Scale at[units];
  };

  /// As `copy_rows`. The columns that are not quantised go straight to their places.
  template <class Place>
  KILN_FN static void copy(const Row& own, Place place) {
    const u8* codes = KV::codes_of(own);
    const bool aligned = KV::alignment >= Walk::width || all_aligned(codes, Walk::width);
    aligned ? copy_aligned(codes, place) : copy_words(codes, place);
    if constexpr (Dim > coded) {
      copy_rows<RowWalk<To, Rows, Dim - coded>>(own ? own.tail : nullptr, [&](int row, int column) {
        return place(row, coded + column);
      });
    }
  }

  KILN_FN static Scales read_scales(const Row& own) {
    Scales scales;
    KILN_UNROLL
    for (int first = 0; first < units; first += steps) {
      const auto of_column = KV::scales_of_lane(own, OwnUnit(first).row());
      KILN_UNROLL
      for (int i = first; i < first + steps; ++i) scales.at[i] = of_column(OwnUnit(i).column());
    }
    return scales;
  }

  /// Once this lane's copies have landed. It goes backwards, so as to overwrite only codes that
  /// have been read.
  template <class Place>
  KILN_FN static void widen(const Scales& scales, Place place) {
    constexpr int ahead = 3;  // Units that are read before their turn. With more, it spills.
    Unit codes[units];
    sync_warp();
    KILN_UNROLL
    for (int i = units - 1 + ahead; i >= 0; --i) {
      if (const int early = i - ahead; early >= 0) {
        codes[early] = *OwnUnit(early).spot(sizeof(Unit)).template in<const Unit>(place);
      }
      if (i >= units) continue;
      if ((units - 1 - i) % 2 == 0) sync_warp();  // For this unit and the next.
      Words wide[2];
      KV::template widen_unit<To>(wide, codes[i], scales.at[i]);
      const OwnUnit unit(i);
      if (!unit.exists) continue;
      *unit.spot(32).template in<Words>(place) = wide[0];
      *unit.spot(32, 16).template in<Words>(place) = wide[1];
    }
  }

 private:
  /// Of an access: the part that varies with the lane, and the constant part.
  struct Spot {
    int lane_row, lane_byte, row, byte;

    /// The pattern also repeats every 128 bytes of a row.
    template <class T, class Place>
    KILN_FN T* in(Place place) const {
      const auto at = [&](int r, u32 b) { return reinterpret_cast<u8*>(place(r, b / 16 * 8)); };
      u8* unit = laps_below(at, lane_row + row % 8, lane_byte + byte % 128, row / 8);
      return reinterpret_cast<T*>(unit + lane_byte % 16 + byte / 128 * int(at(0, 128) - at(0, 0)));
    }
  };

  /// 16 values that this lane widens. One that does not exist is read from the nearest that does.
  struct OwnUnit {
    KILN_FN explicit OwnUnit(int number) : pass(number / steps), step(number % steps) {
      // Two rows are accessed together. Under the swizzle, those that differ by `^ 5` meet in no
      // bank, neither when they are read nor when they are written.
      const u32 quad = u32(lane_index()) / 4;
      lane_row = int((quad & 8) | ((quad / 2 % 4) ^ (quad % 2 * 5)));
      lane_unit = int(u32(lane_index()) % 4);
      const int rows_left = Rows - pass * pass_rows, units_left = coded / 16 - 4 * step;
      exists = (rows_left >= pass_rows || lane_row < rows_left) &&
               (units_left >= 4 || lane_unit < units_left);
      if (rows_left < pass_rows) lane_row = min(lane_row, rows_left - 1);
      if (units_left < 4) lane_unit = min(lane_unit, units_left - 1);
    }

    KILN_FN int row() const { return pass * pass_rows + lane_row; }
    KILN_FN int column() const { return 64 * step + 16 * lane_unit; }
    /// Where `byte` of the unit lies, if each takes `size`.
    KILN_FN Spot spot(int size, int byte = 0) const {
      return {lane_row, lane_unit * size, pass * pass_rows, 4 * step * size + byte};
    }

    int pass, step, lane_row, lane_unit;
    bool exists;
  };

  using Walk = RowWalk<u8, Rows, bytes, access_width<u8>(bytes)>;

  template <class Place>
  KILN_FN static void copy_aligned(const u8* own, Place place) {
    constexpr int step = Walk::row_step;
    const u8* rows[ceil_div(Rows, step)];
    KILN_UNROLL
    for (int row = 0; row < Rows; row += step) rows[row / step] = Walk(own, row).from;
    KILN_UNROLL
    for (int row = 0; row < Rows; row += step) copy_pass(Walk(row), rows[row / step], row, place);
  }

  /// Unrolled, its addresses would spill.
  template <class Place>
  KILN_FN static void copy_words(const u8* own, Place place) {
    using WordWalk = RowWalk<u8, Rows, bytes, 4, 8, 4>;
    KILN_NO_UNROLL
    for (int row = 0; row < Rows; row += WordWalk::row_step) {
      const WordWalk walk(own, row);
      copy_pass(walk, walk.from, 0, place);
    }
  }

  /// `from` is this lane's row. Its index has a constant part of `rows`.
  template <class Pass, class Place>
  KILN_FN static void copy_pass(const Pass& walk, const u8* from, int rows, Place place) {
    walk.for_each_step([&](int /*step*/, int offset) {
      const Spot spot{walk.row - rows, walk.first_column, rows, offset};
      copy_async<Pass::width>(spot.template in<u8>(place), from + walk.first_column + offset,
                              from != nullptr);
    });
  }
};

}  // namespace kiln::device
