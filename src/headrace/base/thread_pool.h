#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "headrace/base/settings.h"

namespace headrace {

// The threads that run native work, first come, first served. They start on demand and never call
// the host.
class ThreadPool {
 public:
  static ThreadPool& instance();

  size_t size() const { return size_; }

  // How many more jobs would start at once.
  size_t spare() const;

  // `job` must not throw, nor wait for a job that has not started.
  void submit(std::function<void()> job);

 private:
  void serve();

  const size_t size_ = process_threads();
  mutable std::mutex mutex_;
  std::condition_variable job_added_;
  std::deque<std::function<void()>> jobs_;
  size_t started_ = 0;
  size_t busy_ = 0;
};

}  // namespace headrace
