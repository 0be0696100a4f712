#pragma once

#include "headrace/base/thread_times.h"

// Under Metering::kClose a thread looks each millisecond at which of the threads that run pipelines
// holds the GIL. It never asks for the GIL, so it disturbs nobody.
namespace headrace::python {

void enlist_thread();

// Makes this thread, which holds the GIL, one of those that are looked at.
inline void show_thread() {
  if (metering.load(std::memory_order_relaxed) == Metering::kClose) enlist_thread();
}

// Counts a wait for the GIL, for this thread and for the process.
void count_gil_wait(Nanoseconds begin, Nanoseconds end);

// Estimates the CPU time of making Python's objects, from one element in so many.
class ExportSample {
 public:
  explicit ExportSample(uint64_t number)
      : start_(number % kOneIn == kOneIn - 1 && is_metering() ? thread_times().cpu : -1) {}

  bool is_taken() const { return start_ >= 0; }
  Nanoseconds estimate() const { return (thread_times().cpu - start_) * kOneIn; }

 private:
  static constexpr int kOneIn = 17;
  const Nanoseconds start_;
};

}  // namespace headrace::python
