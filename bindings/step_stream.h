#pragma once

#include "bindings/step.h"
#include "headrace/plan/drops.h"
#include "headrace/plan/stream.h"

namespace headrace::python {

// Takes one element at a time through the steps, on demand. A random step sees the element count
// times `lanes`, plus `lane`.
StreamPtr make_step_stream(StreamPtr parent, Steps steps, int64_t lane, int64_t lanes,
                           DropLimits limits);

}  // namespace headrace::python
