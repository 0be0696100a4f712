#pragma once

#include <cstdint>
#include <ctime>

namespace headrace {

using Nanoseconds = int64_t;
constexpr Nanoseconds kMicrosecond = 1'000;
constexpr Nanoseconds kMillisecond = 1'000'000;

inline Nanoseconds read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000 * kMillisecond + time.tv_nsec;
}

inline Nanoseconds wall_time() { return read_clock(CLOCK_MONOTONIC); }

// A system call, so about ten times the cost of wall_time().
inline Nanoseconds thread_cpu_time() { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

}  // namespace headrace
