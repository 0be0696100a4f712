#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "headrace/engine/stall_watch.h"
#include "headrace/plan/stream.h"

namespace headrace {

// One slot: a row of `column`, a failure, or with neither a hole.
struct Element {
  static Element at(const Block& block, size_t slot);

  ColumnPtr column;
  size_t row = 0;
  FailurePtr failure;
};

// The consumer's end of a stream. Any number of threads may share it. After an interruption or a
// refused state, it goes on from the last element that it delivered.
class Iterator {
 public:
  explicit Iterator(StreamPtr stream);
  ~Iterator();
  Iterator(const Iterator&) = delete;
  Iterator& operator=(const Iterator&) = delete;

  // Nothing at the end. A failure uses up its slot; see rethrow().
  std::optional<Element> next();

  // After the elements delivered so far. Never waits for the stream, and outlasts close().
  Json state() const;

  void restore(const Json& state);
  void start();

  // Stops all work without waiting for it. Later calls, and those under way, throw a ValueError.
  void close();

  const OutlinePtr& outline() const { return outline_; }
  uint64_t delivered() const { return delivered_count_; }

  // The time that next() has spent in waiting for elements, or making them.
  Nanoseconds waited() const { return waited_; }

  // Call it before any other use. See StallWatch.
  void watch_for_stall(Nanoseconds patience) { watch_.emplace(patience); }

  // Gives the first stall, once.
  std::optional<Stall> take_stall() {
    if (!has_stall_.load(std::memory_order_relaxed) || !has_stall_.exchange(false))
      return std::nullopt;
    return stall_;
  }

 private:
  class Turn;

  // A forked child leaks this, since destroying it would touch the locks of threads that are gone.
  struct Shared {
    std::mutex mutex;
    std::condition_variable turn_free;
    std::thread::id holder;
    Checkpoint delivered;
    std::unique_ptr<Cursor> cursor;  // The holder's.
  };

  bool is_inherited() const;
  void record_wait(Nanoseconds start, Nanoseconds end);
  void use(FunctionRef<void(Cursor&)> action, bool keeps_position = true);

  const uint64_t generation_;
  const OutlinePtr outline_;
  std::unique_ptr<Shared> shared_;
  std::atomic<bool> closed_{false};
  bool derailed_ = false;  // The holder's. The stream is not where `delivered` says.
  std::atomic<uint64_t> delivered_count_{0};
  std::atomic<Nanoseconds> waited_{0};
  std::optional<StallWatch> watch_;  // The holder's.
  Stall stall_{};
  std::atomic<bool> has_stall_{false};
};

}  // namespace headrace
