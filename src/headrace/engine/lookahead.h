#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "headrace/engine/budget.h"
#include "headrace/engine/fetch_sizer.h"
#include "headrace/io/storage.h"
#include "headrace/plan/node.h"

namespace headrace {

// Keeps a plan's reads in flight, far ahead of the tasks that will use them. A thread of its own
// routes the coming positions to their sources. It holds remote bytes until they have been read,
// and has the kernel fetch local ones, but only while tasks wait for them.
class Lookahead : public std::enable_shared_from_this<Lookahead> {
 public:
  // Null if none of the plan's sources can fetch ahead.
  static std::shared_ptr<Lookahead> of(const NodePtr& plan, Position length,
                                       const Resources& resources);

  Lookahead(NodePtr plan, Position length, const Resources& resources, bool is_remote);

  // If so, it leaves the plan's local files alone.
  bool is_remote() const { return is_remote_; }

  // See FetchSizer.
  void task_finished(Nanoseconds time, Nanoseconds waited);

  // Says that all before `position` has been read.
  void advance(Position position);

  // Lets go of everything, and rests until the next advance(), which may be to any position.
  void pause();
  void close();

 private:
  struct Step {
    explicit Step(std::shared_ptr<Budget> budget) : memory(std::move(budget)) {}

    Position end = 0;
    Fetches fetches;
    Reservation memory;
  };

  // These need the mutex.
  bool has_room() const;
  void adapt_stride(const Step& step);

  void run();

  const NodePtr plan_;
  const Position length_;
  const std::shared_ptr<Budget> budget_;
  const size_t pinned_requests_;
  const bool is_remote_;

  std::mutex mutex_;
  FetchSizer sizer_{is_remote_};
  std::condition_variable changed_;
  std::deque<std::unique_ptr<Step>> steps_;
  Position next_ = 0;
  Position stride_ = 1;
  size_t requests_ = 0;
  size_t bytes_ = 0;
  size_t used_requests_ = 0;
  uint64_t pauses_ = 0;
  bool is_paused_ = true;
  bool has_thread_ = false;
  std::atomic<bool> is_closed_{false};
};

}  // namespace headrace
