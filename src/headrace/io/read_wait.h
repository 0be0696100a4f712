#pragma once

#include "headrace/base/clock.h"

namespace headrace {

// Stands around a call that may sleep until storage answers.
class ReadWait {
 public:
  ReadWait() = default;
  ~ReadWait() { sum() += wall_time() - start_; }
  ReadWait(const ReadWait&) = delete;
  ReadWait& operator=(const ReadWait&) = delete;

  // The time that this thread has spent in such calls, asleep or not.
  static Nanoseconds total() { return sum(); }

 private:
  static Nanoseconds& sum() {
    thread_local Nanoseconds time = 0;
    return time;
  }

  const Nanoseconds start_ = wall_time();
};

}  // namespace headrace
