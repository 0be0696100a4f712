#pragma once

#include <vector>

#include "headrace/plan/stage.h"

namespace headrace {

// Rewrites a chain of element stages so that it gives the same bytes for valid input with less
// work: neighbours are fused, and fields that the chain drops are never made.
std::vector<ElementStagePtr> rewrite(const std::vector<ElementStagePtr>& chain);

}  // namespace headrace
