#pragma once

#include <functional>

#include "headrace/order/mixture.h"
#include "headrace/plan/stage.h"

// The index stages that take each element from one of several parents.
namespace headrace {

using Selector = std::function<Selection(Position)>;

IndexStagePtr make_select(std::string name, Venue venue, size_t parents, Selector selector);

IndexStagePtr make_mix(const std::vector<int64_t>& shares);

IndexStagePtr make_concatenate(const std::vector<Position>& lengths);

}  // namespace headrace
