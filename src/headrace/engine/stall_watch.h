#pragma once

#include <cstdint>
#include <optional>

#include "headrace/base/clock.h"

namespace headrace {

struct Stall {
  Nanoseconds waited;
  Nanoseconds elapsed;
};

// Notices a trainer that waits for long: for `patience` in all, and for a quarter of its time. A
// loop that does no work between its elements is no trainer, since it would wait for any pipeline.
class StallWatch {
 public:
  explicit StallWatch(Nanoseconds patience) : patience_(patience) {}

  // The consumer waited from `start` to `end`, having been given `delivered` elements before.
  std::optional<Stall> record(Nanoseconds start, Nanoseconds end, uint64_t delivered);

  // The next wait is for a first element, which does not count.
  void restart() { stretch_.reset(); }

 private:
  struct Stretch {
    Nanoseconds began;
    uint64_t delivered;  // Before it.
    Nanoseconds waited = 0;
    uint64_t waits = 0;
    uint64_t steps = 0;  // The waits that followed work of the consumer's own.
  };

  Nanoseconds patience_;
  std::optional<Stretch> stretch_;
  Nanoseconds last_end_ = 0;
};

}  // namespace headrace
