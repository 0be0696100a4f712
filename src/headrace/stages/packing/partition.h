#pragma once

#include "headrace/plan/stage.h"

// The stages of `split` and `batch_sharded`.
namespace headrace::packing {

// Replaces each index below `length` with its image under a permutation that the seed alone
// decides.
void apply_split_order(Position length, uint32_t seed, std::span<Position> indices);

// Reads every epoch in that one order, from the place `first` on and round to it again.
IndexStagePtr make_split_order(Position length, uint32_t seed, Position first = 0);

// Routes each run of `period` positions as `stage` routes the first, but to later positions of its
// parents: `strides` has the distance for each. So the order repeats while the epochs go on.
IndexStagePtr make_periodic(IndexStagePtr stage, Position period, Positions strides);

// One host's share of a dataset. In each step the hosts take consecutive batches.
struct HostShare {
  // Where the element at `offset` of the share lies. Padding lies at or beyond `length`.
  __int128 place(Position offset) const {
    return (__int128{offset / batch_size} * hosts + host) * batch_size + offset % batch_size;
  }

  Position length;
  Position batch_size;
  Position steps;
  Position host;
  Position hosts;
};

// The elements of the share, batch after batch. Those of the same epoch pad it, from the start.
IndexStagePtr make_host_share(HostShare share);

// For each step, which elements of the batch are no padding.
SourcePtr make_share_masks(HostShare share);

}  // namespace headrace::packing
