#pragma once

#include <algorithm>
#include <cstddef>

#include "headrace/base/clock.h"

namespace headrace {

// What making some slots took.
struct Cost {
  size_t slots = 0;
  Nanoseconds time = 0;
  size_t peak_bytes = 0;  // The most that one block needed at once, for each of its slots.
  size_t held_bytes = 0;  // What the results keep alive, in all.
};

struct TaskSize {
  size_t block_slots;
  size_t slots;
  size_t bytes;  // Expected.
};

// Chooses sizes from measured costs. A block should stay in a core's cache; a task, which is a run
// of blocks, should take long enough that handing it over costs nothing.
class TaskSizer {
 public:
  struct Bounds {
    size_t unit;                      // Blocks are multiples of this many slots, if memory allows.
    size_t slots;                     // The most for a task.
    size_t bytes;                     // The most for a task, unless one slot takes more.
    Nanoseconds time = kMillisecond;  // What a task should take.
    size_t block_bytes = size_t{512} << 10;
    size_t block_slots = 1024;
  };

  // For stages that work in bulk. Their time is no guide, since much of it may be a fixed cost.
  static Bounds bulk(size_t unit, size_t bytes) {
    return {unit, SIZE_MAX, bytes, 100 * kMillisecond, std::min(bytes, size_t{1} << 20), 8192};
  }

  void record(const Cost& cost);
  bool has_measured() const { return largest_task_ > 0; }
  TaskSize choose(const Bounds& bounds) const;

 private:
  size_t largest_task_ = 0;
  double time_ = 0;  // These three are for each slot.
  double peak_bytes_ = 0;
  double held_bytes_ = 0;
};

}  // namespace headrace
