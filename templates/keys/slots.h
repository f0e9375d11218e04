// Which keys a piece of work visits. A main loop walks a run of *slots*, a block at a time, and
// asks `Config::Keys` which key is in each and which rows see it. That is a small value, with:
//
//   of<Lanes>(p, queries)        static: what a tile visits. `Lanes` work it out: a warp, or one
//   slots                        the run to walk
//   within(slots)                the same with fewer, for split-KV
//   key(first_slot, offset)      the key in a slot
//
//   needed_by(p, queries)        the slots that some of these queries need
//   unmasked(p, queries)         an `Unmasked`: no mask is needed where it `.covers(slot, count)`
//   visible(p, sequence, token)  a `Visible`: the mask is `.from(first_slot).has(offset)`
//
//   loadable(p, sequence)        the slots whose values may be used. The others can hold NaN
//   has_gaps(), in_gap(...)      so can those in a gap. A weight of 0 does not cancel it
//
//   contiguous                   slots that follow one another hold keys that do, so TMA can serve
//   irregular                    `of` takes a step for each query, and any block can hold NaN
#pragma once

#include "common/mask.h"

namespace kiln::device {

/// The tokens `first` to `last` of a sequence.
struct Queries {
  Sequence sequence;
  int first, last;
};

/// Key `first + offset`. With a constant `offset`, a block of keys costs one conversion to float.
struct KeyIndex {
  int first, offset;

  KILN_FN int value() const { return int(u32(first) + offset); }
};

}  // namespace kiln::device
