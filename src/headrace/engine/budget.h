#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "headrace/base/workspace.h"

namespace headrace {

// The bytes that one iterator may hold ahead of its consumer.
class Budget {
 public:
  // Without a limit of its own it shares the process's. With one, it answers to the process's only
  // if HEADRACE_MEMORY has set that.
  explicit Budget(std::optional<size_t> limit);

  size_t limit() const { return limit_; }
  bool has_room(size_t bytes) const;

 private:
  friend class Reservation;

  size_t limit_;
  std::atomic<size_t> used_{0};
  size_t process_limit_;
  std::atomic<size_t>* process_used_ = nullptr;
};

// Bytes of a budget, held until destruction. It may overdraw the budget: ask has_room() first.
class Reservation {
 public:
  explicit Reservation(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {}
  ~Reservation() { resize(0); }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  size_t bytes() const { return bytes_; }
  void resize(size_t bytes);

 private:
  std::shared_ptr<Budget> budget_;
  size_t bytes_ = 0;
};

// For tests and benchmarks: each that is not zero stands in for what would be measured.
struct Pins {
  size_t tasks_ahead = 0;
  size_t reads_ahead = 0;
  size_t user_threads = 0;
};

// What the stages of one iterator share.
struct Resources {
  explicit Resources(std::optional<size_t> thread_limit = std::nullopt,
                     std::optional<size_t> memory_limit = std::nullopt);

  std::shared_ptr<ThreadShare> threads;
  std::shared_ptr<Budget> memory;
  Pins pins;
};

}  // namespace headrace
