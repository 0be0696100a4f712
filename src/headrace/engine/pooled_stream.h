#pragma once

#include "headrace/engine/budget.h"
#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Applies a chain of element stages to one lane of a stream. Where the parent may be read ahead,
// those that work in bulk run on the pool, along with their neighbours. The parent must keep its
// history.
StreamPtr apply_to_stream(StreamPtr parent, const std::vector<ElementStagePtr>& chain,
                          const Resources& resources, int64_t lane = 0, int64_t lanes = 1);

}  // namespace headrace
