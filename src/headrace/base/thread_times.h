#pragma once

#include <atomic>

#include "headrace/base/clock.h"

namespace headrace {

// How much the process measures of itself.
enum class Metering : uint8_t {
  kOff,    // Only for finding out what the measuring costs.
  kOn,     // Wall and CPU time.
  kClose,  // Also the waits for a core, which cost some microseconds each to look up.
};

inline std::atomic<Metering> metering{Metering::kOn};

inline bool is_metering() { return metering.load(std::memory_order_relaxed) != Metering::kOff; }

// Where a thread's time went. The others are parts of `wall`, and may overlap.
struct Times {
  void add(const Times& other, int64_t weight) {
    wall += other.wall * weight;
    cpu += other.cpu * weight;
    core_wait += other.core_wait * weight;
    lock_wait += other.lock_wait * weight;
    lock_held += other.lock_held * weight;
  }

  Nanoseconds wall = 0;
  Nanoseconds cpu = 0;
  Nanoseconds core_wait = 0;  // Ready to run, but without a core. Only under Metering::kClose.
  Nanoseconds lock_wait = 0;  // For the host's lock, where the engine itself asked for it.
  Nanoseconds lock_held = 0;  // With the host's lock, as far as the host has sampled that.
};

// No thread sleeps and wakes again within this time.
constexpr Nanoseconds kMoment = 25 * kMicrosecond;

// This thread's running totals, of which only differences mean anything. A reading within a moment
// of the last costs one look at the wall clock, and takes the time between them for CPU time.
Times thread_times();

// The host reports these for this thread. Any thread may add to the second while this one lives.
void add_lock_wait(Nanoseconds time);
std::atomic<Nanoseconds>& lock_held_by_this_thread();

}  // namespace headrace
