#pragma once

#include "headrace/engine/budget.h"
#include "headrace/plan/stream.h"

namespace headrace {

// Runs a native stream on a thread of its own, a few parcels ahead, so that its ordered work does
// not fall to the consumer.
StreamPtr make_ahead_stream(StreamPtr parent, const Resources& resources = Resources());

// How many elements the user's code may run ahead. More than the least are made only if they are so
// quick that handing them over one by one would cost more.
struct PrefetchBounds {
  size_t least;
  size_t most;
  bool is_one_by_one = false;
};

// The same for any stream, on a thread of the host if it needs one. It must keep its history.
StreamPtr make_prefetch_stream(StreamPtr parent, PrefetchBounds bounds, const Resources& resources);

// Keeps just so many slots ahead, asking for one at a time.
StreamPtr make_paced_stream(StreamPtr parent, size_t slots, const Resources& resources);

}  // namespace headrace
