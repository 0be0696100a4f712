#pragma once

#include <cstddef>
#include <cstdint>

#include "headrace/base/clock.h"

namespace headrace {

// Chooses how much of something to keep ahead of its user. It rises as soon as it falls short, and
// sinks by half of what went unneeded for a while: a longer while, if sinking proved a mistake.
class Reserve {
 public:
  explicit Reserve(size_t size) : size_(size) {}

  size_t size() const { return size_; }

  void fell_short(Nanoseconds now, size_t wanted);

  // Says that `used` were taken while `spare` more were at hand. It stays at `least` or above.
  void sufficed(Nanoseconds now, size_t used, size_t spare, size_t least);

 private:
  static constexpr Nanoseconds kLeastPatience = 1'000 * kMillisecond;
  static constexpr Nanoseconds kMostPatience = 64 * kLeastPatience;

  void watch_from(Nanoseconds now);

  size_t size_;
  Nanoseconds patience_ = kLeastPatience;
  bool has_just_sunk_ = false;
  size_t stock_ = 0;  // Left from before it sank, and so no guide to what is spare now.

  Nanoseconds since_ = -1;
  size_t used_ = 0;
  size_t lowest_spare_ = SIZE_MAX;
};

}  // namespace headrace
