// Which keys a piece of work visits. A main loop walks a run of *slots*, a block at a time, and
// asks `Config::Keys` which key is in each and which rows see it. That is a small value, with:
//
//   slots                        the run to walk
//   within(slots)                the same with fewer, for split-KV
//   key_in(slot)                 the key in a slot
//   key_in(slot, read(slot))     the same in two steps, of which the first waits for no load
//   from(first_slot)(offset)     the same within a block, as a `KeyIndex`
//   needed_by(p, queries)        the slots that some of these queries need
//
//   visible(p, sequence, token)  the keys in a query's range, and
//   unmasked(p, queries)         those in the range of every one of these
//   clip(keys)                   either of those, for a piece that ends where `slots` does
//   mask(visible, first_slot)    a block's mask, which `.has(offset)`
//   covers(unmasked, slot, n)    whether n slots need no mask. Run by whole warps
//   shown_whole(first_slot)      whether the block needs no variant's mask
//
//   loadable(p, sequence, slot)  the offsets whose values may be used. The others can hold NaN
//   has_gaps(), in_gap(.., key)  so can those in a gap. A weight of 0 does not cancel it
//
//   listed                       schedule/lists.h makes its pieces
//   contiguous                   a block's keys follow one another, so TMA can serve
//   irregular                    a tile's keys take steps to find, and any block can hold NaN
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
