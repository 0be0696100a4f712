#pragma once

#include <cstddef>

#include "headrace/base/clock.h"

namespace headrace {

// Chooses how many threads run the user's code. One is best for code that holds the host's lock.
// While the consumer is starved, more are tried, and kept if they raise the rate; fewer are tried,
// and kept unless they lower it. While it is not, those that it does not need are parked.
class CrewSizer {
 public:
  // The user's code is called about `calls_per_slot` times for each slot.
  CrewSizer(size_t most, size_t cores, double calls_per_slot = 1)
      : most_(most), cores_(cores), calls_per_slot_(calls_per_slot) {}

  size_t size() const { return size_; }

  void task_started(Nanoseconds now);
  void task_finished(Nanoseconds now, size_t slots, Nanoseconds cpu_time);
  void consumer_starved();

  // Every thread has been asleep in the user's code for a long time, so there is no rate to judge
  // by.
  void all_asleep();

 private:
  // Spaces out the trials in one direction, the further the more of them have failed.
  struct Rest {
    void fail();

    size_t periods = 0;
    size_t next = 32;
  };

  struct Period {
    size_t tasks = 0;
    size_t slots = 0;
    Nanoseconds busy_time = 0;  // While at least one thread was at work.
    Nanoseconds cpu_time = 0;
    bool starved = false;
  };

  // These take the slots for each nanosecond, and the cores in use, while the crew was at work.
  size_t review(Nanoseconds now, double rate, double load);
  size_t size_to_try(double rate, double load, bool has_changed) const;
  bool notice_change(double load);

  size_t size_for_calm(Nanoseconds now);
  void resize(size_t size);
  void add_busy_time(Nanoseconds now);

  const size_t most_;
  const size_t cores_;
  const double calls_per_slot_;
  size_t size_ = 1;
  size_t running_ = 0;
  Nanoseconds last_event_ = 0;

  size_t tasks_to_ignore_ = 0;
  Period period_;

  // The size and rate before a trial; the size is zero outside one.
  size_t size_before_ = 0;
  double rate_before_ = 0;
  Rest from_growing_;
  Rest from_shrinking_;

  double usual_load_ = 0;  // At this size; zero if not yet known.
  size_t unusual_periods_ = 0;

  Nanoseconds calm_since_ = -1;       // The consumer has not been starved since.
  Nanoseconds calm_thread_time_ = 0;  // What all threads have spent in the user's code since.
};

}  // namespace headrace
