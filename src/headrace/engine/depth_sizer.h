#pragma once

#include "headrace/engine/reserve.h"

namespace headrace {

// Chooses how many tasks to keep ahead of a consumer: enough to keep the workers busy while it is
// the faster side, enough for its bursts, and only a few while it is the slower.
class DepthSizer {
 public:
  explicit DepthSizer(size_t usual) : reserve_(usual) {}

  size_t size() const { return reserve_.size(); }

  // All of the tasks are done, so the workers rest.
  void filled(Nanoseconds now) { filled_at_ = now; }

  // The consumer has come for a task, and finds so many done.
  void consumer_came(Nanoseconds now, size_t ready);

  // `usual` tasks keep the workers busy.
  void consumer_starved(Nanoseconds now, size_t usual);

  // The tasks were dropped, so the wait that follows says nothing about the consumer.
  void restart();

 private:
  Reserve reserve_;
  Nanoseconds filled_at_ = -1;
  bool had_time_to_spare_ = false;
};

}  // namespace headrace
