#pragma once

#include "headrace/plan/stage.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Applies an element stage that does not use positions. The state is the parent's.
StreamPtr make_element_stream(StreamPtr parent, ElementStagePtr stage,
                              std::shared_ptr<ThreadShare> threads = nullptr);

}  // namespace headrace
