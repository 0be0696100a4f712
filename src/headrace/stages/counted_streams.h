#pragma once

#include "headrace/order/position.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Rewinds its parent after each epoch. With kInfinite epochs, an empty one ends the stream.
StreamPtr make_repeat_stream(StreamPtr parent, int64_t epochs);

// Ends after `count` elements.
StreamPtr make_limit_stream(StreamPtr parent, int64_t count);

}  // namespace headrace
