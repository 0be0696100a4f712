#pragma once

#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Applies an element stage. The state is the parent's, within a count for each random step of a
// RandomStage, whose positions are `count * lanes + lane`.
StreamPtr make_element_stream(StreamPtr parent, ElementStagePtr stage,
                              std::shared_ptr<ThreadShare> threads = nullptr, int64_t lane = 0,
                              int64_t lanes = 1);

}  // namespace headrace
