#pragma once

#include <functional>

#include "headrace/plan/stream.h"

// Streams that take one element from each open input in turn. An input that has ended loses that
// turn, and the next dataset takes its seat. All inputs must keep their history.
namespace headrace {

// With a seat for each input.
StreamPtr make_interleave(std::vector<StreamPtr> inputs);

struct LazyInputs {
  // Runs the user's code. If it throws, that dataset is one failure. Null is no dataset.
  std::function<StreamPtr(int64_t)> open;
  int64_t count;
  size_t cycle_length;
  size_t opened_ahead;  // How many are started before they have a seat.
};

StreamPtr make_lazy_interleave(LazyInputs inputs);

}  // namespace headrace
