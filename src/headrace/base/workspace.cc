#include "headrace/base/workspace.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/base/host.h"
#include "headrace/base/thread_pool.h"

namespace headrace {
namespace {

// Less work than this is over before another thread could have woken.
constexpr size_t kBytesPerPiece = size_t{1} << 20;
constexpr size_t kPiecesPerThread = 4;

// One parallel_for(). Helpers that start after its end find no piece left and touch nothing else.
class Loop {
 public:
  Loop(size_t count, size_t pieces, FunctionRef<void(size_t, size_t)> work,
       std::atomic<Nanoseconds>& helper_cpu_time)
      : count_(count), pieces_(pieces), work_(work), helper_cpu_time_(helper_cpu_time) {}

  void take_part(bool as_helper) {
    const StopScope scope(stop_);
    for (size_t piece = next_++; piece < pieces_; piece = next_++) {
      const Nanoseconds start = as_helper ? thread_cpu_time() : 0;
      std::exception_ptr error;
      try {
        if (!failed_) work_(count_ * piece / pieces_, count_ * (piece + 1) / pieces_);
      } catch (...) {
        error = std::current_exception();
      }
      if (as_helper) helper_cpu_time_ += thread_cpu_time() - start;
      const std::lock_guard lock(mutex_);
      if (error && piece < error_piece_) {
        std::swap(error_, error);
        error_piece_ = piece;
        failed_ = true;
      }
      error = nullptr;
      if (++finished_ == pieces_) all_finished_.notify_one();
    }
  }

  void finish() {
    std::unique_lock lock(mutex_);
    wait_idly(lock, all_finished_, [this] { return finished_ == pieces_; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  const size_t count_;
  const size_t pieces_;
  const FunctionRef<void(size_t, size_t)> work_;
  std::atomic<Nanoseconds>& helper_cpu_time_;
  const std::atomic<bool>* const stop_ = StopScope::current();
  std::atomic<size_t> next_{0};
  std::atomic<bool> failed_{false};
  std::mutex mutex_;
  std::condition_variable all_finished_;
  size_t finished_ = 0;
  size_t error_piece_ = SIZE_MAX;
  std::exception_ptr error_;
};

}  // namespace

Workspace::Workspace(std::shared_ptr<ThreadShare> share, size_t allowance)
    : share_(std::move(share)), allowance_(allowance) {}

const std::shared_ptr<Account>& Workspace::account() {
  if (!account_) account_ = std::make_shared<Account>(0);
  return account_;
}

BufferPtr Workspace::allocate(size_t bytes) {
  const size_t live = *account();
  if (bytes > allowance_ - std::min(allowance_, live)) {
    if (allowance_ == kUnlimited) throw std::bad_alloc();
    throw Overdrawn();
  }
  auto buffer = std::make_shared<Buffer>(bytes, account_);
  size_t peak = peak_;
  while (peak < live + bytes && !peak_.compare_exchange_weak(peak, live + bytes)) {
  }
  return buffer;
}

void Workspace::parallel_for(size_t count, size_t bytes, FunctionRef<void(size_t, size_t)> work) {
  const size_t worth = std::min(count, bytes / kBytesPerPiece);
  size_t helpers = 0;
  if (worth > 1) {
    const ThreadPool& pool = ThreadPool::instance();
    const size_t limit = share_ ? share_->limit : pool.size();
    const size_t busy = std::max<size_t>(1, share_ ? share_->busy.load() : 0);
    helpers = std::min({worth - 1, pool.spare(), limit - std::min(limit, busy)});
  }
  if (helpers == 0) {
    if (count > 0) work(0, count);
    return;
  }
  account();  // Made now, before there are threads to race for it.
  const size_t pieces = std::min(worth, (helpers + 1) * kPiecesPerThread);
  const auto loop = std::make_shared<Loop>(count, pieces, work, helper_cpu_time_);
  for (size_t i = 0; i < helpers; ++i) {
    ThreadPool::instance().submit([loop, share = share_] {
      if (!share || ++share->busy <= share->limit) loop->take_part(true);
      if (share) --share->busy;
    });
  }
  loop->take_part(false);
  loop->finish();
}

std::string_view Arena::copy(std::string_view bytes) {
  char* target = allocate(bytes.size());
  copy_bytes(target, bytes);
  return {target, bytes.size()};
}

void Arena::hand_over(Owners& owners) {
  owners.insert(owners.end(), std::make_move_iterator(buffers_.begin()),
                std::make_move_iterator(buffers_.end()));
  buffers_.clear();
  left_ = 0;
}

void Arena::grow(size_t bytes) {
  constexpr size_t kLargestSlack = size_t{1} << 20;
  const BufferPtr buffer = workspace_.allocate(std::max(bytes, next_size_));
  free_ = buffer->data();
  left_ = buffer->size();
  total_ += left_;
  next_size_ = std::min(total_, kLargestSlack);
  buffers_.push_back(buffer);
}

}  // namespace headrace
