#pragma once

#include "headrace/plan/stage.h"

// The index stages that give each position one position of their one parent.
namespace headrace {

// A new permutation in each epoch.
IndexStagePtr make_shuffle(Position length, uint32_t seed);

// `length` positions from `start`, `step` apart. With `wrap_around` the parent stays in epoch 0.
// The later epochs of an endless parent lie beyond 64 bits, and can be reached only if its elements
// repeat after `parent_period` positions.
IndexStagePtr make_slice(Position parent_length, Position start, Position step, Position length,
                         bool wrap_around, Position parent_period = 0);

// The parent's elements at `indices`, which `owner` keeps alive.
IndexStagePtr make_lookup(Position parent_length, PositionSpan indices, Owner owner);

}  // namespace headrace
