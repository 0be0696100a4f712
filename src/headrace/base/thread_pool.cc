#include "headrace/base/thread_pool.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/base/host.h"

namespace headrace {

ThreadPool& ThreadPool::instance() { return per_process<ThreadPool>(); }

size_t ThreadPool::spare() const {
  const std::lock_guard lock(mutex_);
  return size_ - std::min(size_, busy_ + jobs_.size());
}

void ThreadPool::submit(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  if (started_ < size_ && busy_ + jobs_.size() >= started_) {
    try {
      spawn_native("headrace-pool", [this] { serve(); });
      ++started_;
    } catch (const std::system_error&) {
      if (started_ == 0) throw;  // Otherwise the threads that exist will do.
    }
  }
  jobs_.push_back(std::move(job));
  lock.unlock();
  job_added_.notify_one();
}

void ThreadPool::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    job_added_.wait(lock, [this] { return !jobs_.empty(); });
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    ++busy_;
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    --busy_;
  }
}

}  // namespace headrace
