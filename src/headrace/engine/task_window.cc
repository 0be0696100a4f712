#include "headrace/engine/task_window.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "headrace/base/cores.h"
#include "headrace/base/host.h"
#include "headrace/base/thread_pool.h"
#include "headrace/engine/urgency.h"

namespace headrace {
namespace {

// Each holds a task whatever the budget says, so with hundreds of lanes the tasks must be small.
std::atomic<size_t> open_windows{0};

}  // namespace

TaskWindow::TaskWindow(NodePtr plan, Position length, const ReadSettings& settings,
                       Resources resources)
    : plan_(std::move(plan)),
      length_(length),
      settings_(settings),
      resources_(std::move(resources)),
      mode_(plan_->venue == Venue::kNative                          ? Mode::kNative
            : settings.user_threads > 0 && settings.user_buffer > 0 ? Mode::kCrew
                                                                    : Mode::kOnDemand),
      traits_(*plan_, mode_ != Mode::kCrew),
      crew_sizer_(std::min(settings.user_threads, settings.user_buffer), resources_.threads->limit,
                  plan_->members / static_cast<double>(traits_.positions_of(1))) {
  ++open_windows;
}

// Deciding what to run.

size_t TaskWindow::crew_size() const {
  const size_t pinned = resources_.pins.user_threads;
  return pinned > 0 ? std::min({pinned, settings_.user_threads, settings_.user_buffer})
                    : crew_sizer_.size();
}

// What keeps the workers busy.
size_t TaskWindow::usual_depth() const {
  return 2 * (mode_ == Mode::kCrew ? crew_size() + 1 : resources_.threads->limit) + 2;
}

size_t TaskWindow::depth() const {
  if (resources_.pins.tasks_ahead > 0) return resources_.pins.tasks_ahead;
  return std::max(depth_sizer_.size(), mode_ == Mode::kCrew ? usual_depth() : 0);
}

// Tasks beyond the usual leave a part of the budget to the other stages and iterators.
bool TaskWindow::has_memory_for(size_t tasks_before, size_t bytes) const {
  const Budget& budget = *resources_.memory;
  return budget.has_room(bytes + (tasks_before < usual_depth() ? 0 : budget.limit() / 4));
}

TaskSize TaskWindow::next_task_size() const {
  const size_t shares = std::max(usual_depth(), 4 * open_windows);
  TaskSizer::Bounds bounds{1, SIZE_MAX, resources_.memory->limit() / shares};
  if (mode_ == Mode::kNative) bounds.unit = settings_.unit;
  // Handing the host's lock to the consumer and back costs far more than waking a thread.
  if (mode_ != Mode::kNative) bounds.time = 8 * kMillisecond;
  if (mode_ == Mode::kCrew) bounds.slots = std::max<size_t>(1, user_buffer() / usual_depth());
  TaskSize size = traits_.choose(task_sizer_, bounds);
  if (const size_t fixed = settings_.fixed_block_slots)
    size = {fixed, fixed, size.bytes / size.slots * fixed};
  // What is prepared for the user's code is one block.
  if (mode_ != Mode::kNative) size.block_slots = size.slots;
  return size;
}

// While work is waiting for the user's code, that is the slower side, and a core is left to it.
size_t TaskWindow::pool_share() const {
  const size_t limit = resources_.threads->limit;
  const auto is_waiting = [](const TaskPtr& task) { return task->phase == Task::Phase::kPrepared; };
  return limit > 1 && std::ranges::any_of(tasks_, is_waiting) ? limit - 1 : limit;
}

Position TaskWindow::first_unread() const {
  // A local read need not be held for its task, and a task starts its own.
  if (!lookahead_->is_remote()) return tasks_.empty() ? front_ : tasks_.back()->end;
  Position position = front_;
  for (const TaskPtr& task : tasks_) {
    if (task->begin != position || task->phase == Task::Phase::kPreparing) break;
    position = task->end;
  }
  return position;
}

void TaskWindow::launch() {
  if (lookahead_ && started_) lookahead_->advance(first_unread());
  const size_t share = pool_share();
  while (started_ && on_pool_ < share) {
    Position begin = front_;
    auto place = tasks_.begin();
    for (; place != tasks_.end() && (*place)->begin == begin; ++place) begin = (*place)->end;
    const Position limit = place == tasks_.end() ? length_ : (*place)->begin;
    if (begin == limit) return;

    const TaskSize size = next_task_size();
    Position end = begin + std::min(limit - begin, static_cast<Position>(size.slots));
    // The consumer's next task always runs, so that no budget can stall it.
    if (begin != front_) {
      const size_t most_tasks = task_sizer_.has_measured() ? depth() : crew_size();
      const bool within_buffer =
          mode_ != Mode::kCrew || static_cast<size_t>(end - front_) <= user_buffer();
      const auto before = static_cast<size_t>(place - tasks_.begin());
      if (before >= most_tasks || !within_buffer || !has_memory_for(before, size.bytes)) return;
    }
    if (size.block_slots % settings_.unit == 0 && end != limit) {
      end -= (end - unit_origin_) % static_cast<Position>(settings_.unit);
    }
    launch_task(place, begin, end, size);
  }
}

void TaskWindow::launch_task(std::deque<TaskPtr>::iterator place, Position begin, Position end,
                             const TaskSize& size) {
  constexpr size_t kSurprise = size_t{16} << 20;
  const auto task = std::make_shared<Task>(resources_.memory);
  task->begin = begin;
  task->end = end;
  task->block_slots = size.block_slots;
  if (mode_ == Mode::kNative && size.block_slots % settings_.unit == 0) {
    const auto unit = static_cast<Position>(settings_.unit);
    task->lead_slots = (unit - (begin - unit_origin_) % unit) % unit;
  }
  const size_t share = resources_.memory->limit() / std::max(depth(), usual_depth());
  task->allowance = size.bytes + std::min(size.bytes + kSurprise, share);
  task->memory.resize(size.bytes);
  if (plan_->has_native_start) {
    ThreadPool::instance().submit([self = shared_from_this(), task] { self->run_on_pool(task); });
    ++on_pool_;
  } else {
    task->phase = Task::Phase::kPrepared;
    crew_needed_.notify_one();
  }
  tasks_.insert(place, task);
}

// How many the consumer could take without waiting.
size_t TaskWindow::ready_tasks(size_t most) const {
  const auto ready = mode_ == Mode::kOnDemand ? Task::Phase::kPrepared : Task::Phase::kDone;
  size_t count = 0;
  for (Position at = front_; count < std::min(most, tasks_.size()); at = tasks_[count++]->end) {
    if (tasks_[count]->begin != at || tasks_[count]->phase != ready) break;
  }
  return count;
}

// The user's code gets the tasks in order.
TaskWindow::TaskPtr TaskWindow::next_to_call() const {
  Position expected = front_;
  for (const TaskPtr& task : tasks_) {
    if (task->begin != expected || task->phase == Task::Phase::kPreparing) break;
    if (task->phase == Task::Phase::kPrepared) {
      return task->begin == front_ || resources_.memory->has_room(0) ? task : nullptr;
    }
    expected = task->end;
  }
  return nullptr;
}

// Follows the end of a phase.
void TaskWindow::announce() {
  launch();
  if (on_pool_ == 0 && calling_ == 0 && ready_tasks(depth()) == depth())
    depth_sizer_.filled(wall_time());
  if (front_is_ready()) front_ready_.notify_one();
  wake_crew();
}

void TaskWindow::wake_crew() {
  if (mode_ != Mode::kCrew) return;
  if (crew_size() > benched_from_) {
    benched_from_ = crew_size();
    crew_grown_.notify_all();
  }
  if (calling_ < crew_size() && next_to_call()) crew_needed_.notify_one();
}

// The pool's side.

void TaskWindow::run_on_pool(const TaskPtr& task) {
  const Position end = task->run_native_phase(plan_, resources_, is_sparse());
  if (lookahead_) lookahead_->task_finished(task->time_on_pool, task->asleep_in_reads);

  const Lock lock(mutex_);
  --on_pool_;
  task->end = end;
  task->phase = mode_ == Mode::kNative ? Task::Phase::kDone : Task::Phase::kPrepared;
  if (mode_ == Mode::kCrew) {
    task->memory.resize(std::max(task->memory.bytes(), task->cost.held_bytes));
  } else {
    task->memory.resize(task->cost.held_bytes);
    if (!task->fatal) task_sizer_.record(task->cost);
  }
  announce();
}

// The crew's side.

// The user's code cannot be run again, so its results are weighed a portion at a time. One portion
// takes half the budget if elements suddenly grow to 8 MiB.
Position TaskWindow::user_portion() const {
  if (settings_.fixed_block_slots > 0) return kInfinite;
  const size_t elements = std::clamp<size_t>(resources_.memory->limit() >> 24, 4, 64);
  return static_cast<Position>(traits_.positions_of(elements));
}

void TaskWindow::serve_as_crew(size_t member) {
  Lock lock(mutex_);
  // An interrupted start may have started its thread all the same.
  if (!serving_.insert(member).second) return;
  pthread_getcpuclockid(pthread_self(), &crew_clocks_.emplace_back());
  while (true) {
    wait_idly(lock, crew_needed_,
              [&] { return closed_ || member >= crew_size() || next_to_call(); });
    if (closed_) return;
    if (member >= crew_size()) {
      wake_crew();  // It may have been woken in another's place.
      wait_idly(lock, crew_grown_, [&] {
        if (member >= crew_size()) benched_from_ = std::min(benched_from_, member);
        return closed_ || member < crew_size();
      });
      continue;
    }
    TaskPtr task = next_to_call();
    task->phase = Task::Phase::kCalling;
    ++calling_;
    wake_crew();
    const Nanoseconds start = wall_time();
    const bool is_small_crew = crew_size() <= resources_.threads->limit;
    crew_sizer_.task_started(start);
    lock.unlock();
    const Nanoseconds cpu_start = thread_cpu_time();
    const Position end =
        task->fatal ? task->end : task->run_user_phase(plan_, resources_, user_portion());
    Nanoseconds cpu_time = thread_cpu_time() - cpu_start;
    // On a busy machine, waiting for a core must not pass for code that sleeps.
    if (const Nanoseconds wall = wall_time() - start; is_small_crew && 2 * cpu_time < wall) {
      cpu_time = std::min(wall, cpu_time + time_without_core());
    }
    host().poll();
    lock.lock();
    --calling_;
    task->end = end;
    crew_sizer_.task_finished(wall_time(), task->cost.slots, cpu_time);
    if (!task->fatal) task_sizer_.record(task->cost);
    task->memory.resize(task->cost.held_bytes);
    task->phase = Task::Phase::kDone;
    if (task->cancelled) {
      // Its results go with it, and dropping the host's objects can run any of the host's code.
      lock.unlock();
      task = nullptr;
      lock.lock();
    }
    task = nullptr;
    announce();
  }
}

// The consumer's side.

void TaskWindow::hire(Lock& lock) {
  while (mode_ == Mode::kCrew && hired_ < crew_size()) {
    const size_t member = hired_;
    lock.unlock();
    // Programs written for Grain read their thread's number from this name.
    host().spawn(concat("grain-prefetch_", member),
                 [self = shared_from_this(), member] { self->serve_as_crew(member); });
    lock.lock();
    ++hired_;
  }
}

Nanoseconds TaskWindow::crew_cpu_time() const {
  Nanoseconds total = 0;
  for (const clockid_t clock : crew_clocks_) total += read_clock(clock);
  return total;
}

void TaskWindow::await_front(Lock& lock) {
  const auto note_starving = [this] {
    if (!UrgencyScope::is_urgent()) return;
    crew_sizer_.consumer_starved();
    depth_sizer_.consumer_starved(wall_time(), usual_depth());
    launch();
  };
  note_starving();
  for (Nanoseconds cpu_before = -1; !front_is_ready();) {
    hire(lock);
    wait_briefly(lock, front_ready_, [this] { return front_is_ready(); });
    note_starving();
    if (mode_ != Mode::kCrew || front_is_ready()) continue;
    const Nanoseconds cpu = crew_cpu_time();
    const bool is_asleep = cpu_before >= 0 && cpu - cpu_before < 2 * kMillisecond;
    if (is_asleep && calling_ >= crew_size() && UrgencyScope::is_urgent()) {
      crew_sizer_.all_asleep();
      announce();
    }
    cpu_before = cpu;
  }
}

void TaskWindow::start() {
  Lock lock(mutex_);
  started_ = true;
  launch();
  hire(lock);
}

void TaskWindow::refill_current() {
  current_ = nullptr;
  Lock lock(mutex_);
  depth_sizer_.consumer_came(wall_time(), ready_tasks(SIZE_MAX));
  started_ = true;
  launch();
  hire(lock);
  if (!front_is_ready()) await_front(lock);
  current_ = std::move(tasks_.front());
  tasks_.pop_front();
  front_ = current_->end;
  launch();
  wake_crew();
}

Block TaskWindow::take(size_t wanted) {
  if (!current_) refill_current();
  Task& task = *current_;
  if (task.fatal) std::rethrow_exception(task.fatal);
  Block block;
  if (on_demand()) {
    const size_t count = std::min<size_t>(wanted, task.end - task.begin);
    Workspace workspace(resources_.threads);
    block = evaluate(plan_, consecutive(task.begin, count), workspace, &task.prepared);
  } else {
    block = std::move(task.blocks.front());
    task.blocks.pop_front();
  }
  task.begin += static_cast<Position>(block.size());
  if (task.begin == task.end) current_ = nullptr;
  return block;
}

void TaskWindow::seek(Position position) {
  current_ = nullptr;
  std::deque<TaskPtr> abandoned;
  const Lock lock(mutex_);
  abandoned.swap(tasks_);
  for (const TaskPtr& task : abandoned) task->cancelled = true;
  if (lookahead_) lookahead_->pause();
  front_ = unit_origin_ = position;
  started_ = false;
  depth_sizer_.restart();
}

void TaskWindow::close() {
  seek(length_);
  const Lock lock(mutex_);
  if (!std::exchange(closed_, true)) --open_windows;
  if (lookahead_) lookahead_->close();
  crew_needed_.notify_all();
  crew_grown_.notify_all();
}

}  // namespace headrace
