#pragma once

#include "headrace/engine/budget.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Runs a native stream on a thread of its own, a few parcels ahead, so that its ordered work does
// not fall to the consumer.
StreamPtr make_ahead_stream(StreamPtr parent, const Resources& resources = Resources());

}  // namespace headrace
