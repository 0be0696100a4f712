#pragma once

#include <atomic>
#include <utility>

namespace headrace {

// A thread that fills a queue waits for its input whenever it tops the queue up, which harms
// nobody. While this lives, the thread's waits count as starving only if `has_run_dry` is set.
class UrgencyScope {
 public:
  explicit UrgencyScope(const std::atomic<bool>* has_run_dry)
      : outer_(std::exchange(flag(), has_run_dry)) {}
  ~UrgencyScope() { flag() = outer_; }
  UrgencyScope(const UrgencyScope&) = delete;
  UrgencyScope& operator=(const UrgencyScope&) = delete;

  // Whether the pipeline's last consumer is kept waiting when this thread is.
  static bool is_urgent() { return flag() == nullptr || flag()->load(std::memory_order_relaxed); }

 private:
  static const std::atomic<bool>*& flag() {
    thread_local const std::atomic<bool>* current = nullptr;
    return current;
  }

  const std::atomic<bool>* outer_;
};

}  // namespace headrace
