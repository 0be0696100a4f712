#include "headrace/engine/budget.h"

#include <algorithm>
#include <cstdlib>

#include "headrace/base/fork.h"
#include "headrace/base/settings.h"
#include "headrace/base/thread_pool.h"
#include "headrace/base/trace.h"

namespace headrace {
namespace {

struct ProcessUsage {
  std::atomic<size_t> bytes{0};
  std::atomic<size_t> with_own_limits{0};  // Also those of iterators outside the process's budget.
};

}  // namespace

Budget::Budget(std::optional<size_t> limit)
    : limit_(limit.value_or(SIZE_MAX)), process_limit_(process_memory()) {
  if (limit && std::getenv("HEADRACE_MEMORY") == nullptr) return;
  limit_ = std::min(limit_, process_limit_);
  process_used_ = &per_process<ProcessUsage>().bytes;
}

bool Budget::has_room(size_t bytes) const {
  return used_ + bytes <= limit_ &&
         (process_used_ == nullptr || *process_used_ + bytes <= process_limit_);
}

void Reservation::resize(size_t bytes) {
  const size_t change = bytes - std::exchange(bytes_, bytes);  // Wraps around when it shrinks.
  budget_->used_ += change;
  if (budget_->process_used_ != nullptr) *budget_->process_used_ += change;
  const size_t total = per_process<ProcessUsage>().with_own_limits += change;
  if (change != 0) trace::counter("read-ahead bytes", static_cast<int64_t>(total));
}

Resources::Resources(std::optional<size_t> thread_limit, std::optional<size_t> memory_limit)
    : threads(std::make_shared<ThreadShare>(
          std::clamp<size_t>(thread_limit.value_or(SIZE_MAX), 1, ThreadPool::instance().size()))),
      memory(std::make_shared<Budget>(memory_limit)) {}

}  // namespace headrace
