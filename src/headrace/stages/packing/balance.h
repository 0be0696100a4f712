#pragma once

#include "headrace/plan/stage.h"

namespace headrace::packing {

// The indices of a parent's elements, class after class.
struct Classes {
  Positions members;
  Positions starts;  // Of each class in `members`, and then their end. None is empty.
};

// In each epoch `quota` elements of each class, in an order of that epoch's own. A class gives all
// its members as often as they fit in the quota, and for the rest a fresh draw without replacement.
IndexStagePtr make_balance(Position parent_length, Classes classes, Position quota, uint32_t seed);

}  // namespace headrace::packing
