#include "headrace/formats/ordered_batches.h"

#include <exception>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/base/host.h"
#include "headrace/base/thread_pool.h"

namespace headrace {

// Whoever claims it first encodes it, so the writer never waits for a job that has not started.
struct OrderedBatches::Job {
  void run_if_unclaimed() {
    if (claimed.exchange(true)) return;
    try {
      batch->encode();
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex);
    done = true;
    finished.notify_one();
  }

  std::unique_ptr<Batch> batch;
  size_t bytes = 0;
  std::atomic<bool> claimed{false};
  std::atomic<bool> done{false};
  std::exception_ptr error;
  std::mutex mutex;
  std::condition_variable finished;
};

OrderedBatches::OrderedBatches(std::string file_name)
    : file_name_(std::move(file_name)), generation_(fork_generation()) {}

OrderedBatches::~OrderedBatches() {
  for (const auto& job : jobs_) job->claimed = true;
}

void OrderedBatches::add(std::unique_ptr<Batch> batch, size_t bytes) {
  constexpr size_t kJobsPerThread = 4;
  constexpr size_t kBytesPerThread = size_t{16} << 20;
  refuse_if_forked();
  const HostReleased released;
  const auto job = std::make_shared<Job>();
  job->batch = std::move(batch);
  job->bytes = bytes;
  jobs_.push_back(job);
  bytes_ += bytes;
  ThreadPool& pool = ThreadPool::instance();
  pool.submit([job] { job->run_if_unclaimed(); });
  while (!jobs_.empty() && (jobs_.front()->done || jobs_.size() > kJobsPerThread * pool.size() ||
                            bytes_ > kBytesPerThread * pool.size())) {
    write_oldest();
  }
}

void OrderedBatches::finish() {
  refuse_if_forked();
  const HostReleased released;
  while (!jobs_.empty()) write_oldest();
}

void OrderedBatches::write_oldest() {
  const std::shared_ptr<Job> job = std::move(jobs_.front());
  jobs_.pop_front();
  bytes_ -= job->bytes;
  job->run_if_unclaimed();
  {
    std::unique_lock lock(job->mutex);
    wait_idly(lock, job->finished, [&] { return job->done.load(); });
  }
  const std::unique_ptr<Batch> batch = std::move(job->batch);
  if (job->error) std::rethrow_exception(std::exchange(job->error, nullptr));
  batch->write();
}

void OrderedBatches::refuse_if_forked() const {
  if (generation_ != fork_generation()) {
    fail(ErrorKind::kRuntime, file_name_, " is being written by the process that forked this one");
  }
}

}  // namespace headrace
