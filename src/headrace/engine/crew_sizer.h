#pragma once

#include <cstddef>

#include "headrace/base/clock.h"

namespace headrace {

// Chooses how many threads run the user's code. One is best for code that holds the host's lock,
// so more are only tried while the consumer is starved, and only kept if they raise the rate.
class CrewSizer {
 public:
  // The user's code is called about `calls_per_slot` times for each slot.
  CrewSizer(size_t most, size_t cores, double calls_per_slot = 1)
      : most_(most), cores_(cores), calls_per_slot_(calls_per_slot) {}

  size_t size() const { return size_; }

  void task_started(Nanoseconds now);
  void task_finished(Nanoseconds now, size_t slots, Nanoseconds cpu_time);
  void consumer_starved() { starved_ = true; }

  // Every thread has been asleep in the user's code for a long time, so there is no rate to judge
  // by.
  void all_asleep();

 private:
  void review();
  void resize(size_t size);
  void add_busy_time(Nanoseconds now);

  const size_t most_;
  const size_t cores_;
  const double calls_per_slot_;
  size_t size_ = 1;
  size_t running_ = 0;
  Nanoseconds last_event_ = 0;

  // The period that is being measured.
  size_t tasks_to_ignore_ = 0;
  size_t tasks_ = 0;
  size_t slots_ = 0;
  Nanoseconds busy_time_ = 0;  // While at least one thread was at work.
  Nanoseconds cpu_time_ = 0;
  bool starved_ = false;

  // The size and rate before a trial; the size is zero outside one.
  size_t size_before_ = 0;
  double rate_before_ = 0;
  size_t periods_to_rest_ = 0;
  size_t next_rest_ = 32;
};

}  // namespace headrace
