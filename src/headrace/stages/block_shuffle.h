#pragma once

#include "headrace/plan/stage.h"

namespace headrace {

// Puts blocks of consecutive positions in a new order in each epoch, and then shuffles the elements
// of each `blocks_per_window` of them together. `borders` ascend from zero to the parent's length.
IndexStagePtr make_block_shuffle(Positions borders, size_t blocks_per_window, uint32_t seed);

}  // namespace headrace
