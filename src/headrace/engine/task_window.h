#pragma once

#include <condition_variable>
#include <ctime>
#include <deque>
#include <mutex>
#include <optional>
#include <set>

#include "headrace/engine/budget.h"
#include "headrace/engine/crew_sizer.h"
#include "headrace/engine/depth_sizer.h"
#include "headrace/engine/lookahead.h"
#include "headrace/engine/plan_traits.h"
#include "headrace/engine/window_task.h"
#include "headrace/plan/drops.h"

namespace headrace {

struct ReadSettings {
  // The most threads in the user's code, and the most elements that it runs ahead. With a zero in
  // either, it runs only on demand, on the consumer's thread. Native stages ignore both.
  size_t user_threads = 16;
  size_t user_buffer = 500;
  // The size of the batches that will be made of the elements, so that they need no copying.
  size_t unit = 1;
  // For tests: if set, every block has this many slots.
  size_t fixed_block_slots = 0;

  DropLimits drop_limits = {};
};

// Makes the slots of a plan ahead of one consumer, in tasks that run anywhere and are delivered in
// order. A task first runs the plan's native beginnings on the pool; then, if there is more, the
// rest on one of this window's own threads of the host, its crew.
class TaskWindow : public std::enable_shared_from_this<TaskWindow> {
 public:
  TaskWindow(NodePtr plan, Position length, const ReadSettings& settings, Resources resources);

  // Whether take() itself runs the user's code.
  bool on_demand() const { return mode_ == Mode::kOnDemand; }

  bool is_sparse() const { return traits_.is_sparse(); }

  void start();

  // The next slots, of which there must be some; on demand, at most `wanted`.
  Block take(size_t wanted);

  // Abandons what was made ahead, and goes on from `position` when next asked.
  void seek(Position position);

  // Waits for nothing: running tasks are told to stop, and the crew leaves.
  void close();

 private:
  enum class Mode { kNative, kCrew, kOnDemand };

  using Task = WindowTask;
  using TaskPtr = std::shared_ptr<Task>;
  using Lock = std::unique_lock<std::mutex>;

  size_t user_buffer() const { return traits_.positions_of(settings_.user_buffer); }
  Position user_portion() const;

  // These need the mutex.
  size_t crew_size() const;
  size_t usual_depth() const;
  size_t depth() const;
  bool has_memory_for(size_t tasks_before, size_t bytes) const;
  TaskSize next_task_size() const;
  size_t pool_share() const;
  Position first_unread() const;
  void launch();
  void launch_task(std::deque<TaskPtr>::iterator place, Position begin, Position end,
                   const TaskSize& size);
  size_t ready_tasks(size_t most) const;
  bool front_is_ready() const { return ready_tasks(1) > 0; }
  TaskPtr next_to_call() const;
  void announce();
  void hire(Lock& lock);
  void await_front(Lock& lock);
  Nanoseconds crew_cpu_time() const;

  void run_on_pool(const TaskPtr& task);
  void wake_crew();
  void serve_as_crew(size_t member);
  void refill_current();

  const NodePtr plan_;
  const Position length_;
  const ReadSettings settings_;
  const Resources resources_;
  const Mode mode_;
  const PlanTraits traits_;
  const std::shared_ptr<Lookahead> lookahead_ = Lookahead::of(plan_, length_, resources_);

  std::mutex mutex_;
  std::condition_variable front_ready_;
  std::condition_variable crew_needed_;
  std::condition_variable crew_grown_;  // For those beyond the crew's present size.
  std::deque<TaskPtr> tasks_;           // By position, with holes where a task ended early.
  Position front_ = 0;                  // The first position that the consumer has no task for.
  Position unit_origin_ = 0;
  bool started_ = false;
  bool closed_ = false;
  size_t on_pool_ = 0;
  TaskSizer task_sizer_;
  CrewSizer crew_sizer_;
  DepthSizer depth_sizer_{usual_depth()};
  size_t hired_ = 0;
  std::set<size_t> serving_;
  size_t calling_ = 0;
  size_t benched_from_ = SIZE_MAX;  // No member below this waits for `crew_grown_`.
  std::vector<clockid_t> crew_clocks_;

  TaskPtr current_;  // The consumer's own.
};

}  // namespace headrace
