#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "headrace/engine/budget.h"
#include "headrace/io/storage.h"
#include "headrace/plan/node.h"

namespace headrace {

// Keeps a plan's remote reads in flight, far ahead of the tasks that will use them. A thread of its
// own routes the coming positions to their sources, and holds the bytes until they have been read.
class Lookahead : public std::enable_shared_from_this<Lookahead> {
 public:
  // Null if the plan reads no remote file.
  static std::shared_ptr<Lookahead> of(const NodePtr& plan, Position length,
                                       const std::shared_ptr<Budget>& budget);

  Lookahead(NodePtr plan, Position length, std::shared_ptr<Budget> budget);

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

  std::mutex mutex_;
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
