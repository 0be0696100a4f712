#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "headrace/base/buffer.h"
#include "headrace/base/clock.h"
#include "headrace/base/error.h"
#include "headrace/base/function_ref.h"

namespace headrace {

// The pool threads that one iterator may keep busy, and how many it does.
struct ThreadShare {
  explicit ThreadShare(size_t threads) : limit(threads) {}
  const size_t limit;
  std::atomic<size_t> busy{0};
};

// Thrown instead of taking more memory than a Workspace allows. Try again with fewer elements.
class Overdrawn : public Interruption {};

// The memory and threads that the work on one block may draw on.
class Workspace {
 public:
  static constexpr size_t kUnlimited = SIZE_MAX;

  // Without a share, the work may use the whole pool.
  explicit Workspace(std::shared_ptr<ThreadShare> share = nullptr, size_t allowance = kUnlimited);

  // Safe to call from within parallel_for().
  BufferPtr allocate(size_t bytes);

  // Covers 0..count with calls of `work(begin, end)`. If the work is large, judging by the `bytes`
  // that it touches, idle pool threads join in. Rethrows one of its exceptions.
  void parallel_for(size_t count, size_t bytes, FunctionRef<void(size_t, size_t)> work);

  size_t live_bytes() const { return account_ ? account_->load() : 0; }
  size_t peak_bytes() const { return peak_; }

  // CPU time that other threads have spent in parallel_for().
  Nanoseconds helper_cpu_time() const { return helper_cpu_time_; }

 private:
  const std::shared_ptr<Account>& account();

  std::shared_ptr<ThreadShare> share_;
  size_t allowance_;
  std::shared_ptr<Account> account_;
  std::atomic<size_t> peak_{0};
  std::atomic<Nanoseconds> helper_cpu_time_{0};
};

// Hands out many small runs of bytes from a few buffers. For one thread.
class Arena {
 public:
  // The first buffer will hold at least `expected` bytes.
  explicit Arena(Workspace& workspace, size_t expected = 0)
      : workspace_(workspace), next_size_(expected) {}

  char* allocate(size_t bytes) {
    if (bytes > left_) grow(bytes);
    left_ -= bytes;
    return std::exchange(free_, free_ + bytes);
  }

  std::string_view copy(std::string_view bytes);

  // Moves the buffers to `owners`, which then keeps every run alive.
  void hand_over(Owners& owners);

  Workspace& workspace() const { return workspace_; }

 private:
  void grow(size_t bytes);

  Workspace& workspace_;
  size_t next_size_;
  size_t total_ = 0;
  char* free_ = nullptr;
  size_t left_ = 0;
  Owners buffers_;
};

}  // namespace headrace
