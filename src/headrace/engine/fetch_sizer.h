#pragma once

#include "headrace/engine/reserve.h"

namespace headrace {

// Chooses how many reads to start ahead of the tasks: more while those wait for storage, and fewer
// when they do not. Local files begin with none, and return to none once they are in memory.
class FetchSizer {
 public:
  explicit FetchSizer(bool is_remote)
      : is_remote_(is_remote), reserve_(is_remote ? kMostRemote : 0) {}

  size_t requests() const { return reserve_.size() < kFewest ? 0 : reserve_.size(); }

  // A task took `time`, of which it slept `waited` in reads.
  void task_finished(Nanoseconds now, Nanoseconds time, Nanoseconds waited);

  void requests_used(Nanoseconds now, size_t count);

 private:
  static constexpr size_t kFewest = 32;
  static constexpr size_t kMostRemote = 1024;
  static constexpr size_t kMostLocal = 4096;

  const bool is_remote_;
  Reserve reserve_;
  Nanoseconds time_ = 0;
  Nanoseconds waited_ = 0;
};

}  // namespace headrace
