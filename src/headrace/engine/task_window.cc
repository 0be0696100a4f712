#include "headrace/engine/task_window.h"

#include <pthread.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "headrace/base/cores.h"
#include "headrace/base/host.h"
#include "headrace/base/thread_pool.h"

namespace headrace {
namespace {

// Each holds a task whatever the budget says, so with hundreds of lanes the tasks must be small.
std::atomic<size_t> open_windows{0};

Positions consecutive(Position begin, size_t count) {
  Positions positions(count);
  std::iota(positions.begin(), positions.end(), begin);
  return positions;
}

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

size_t TaskWindow::depth() const {
  const size_t workers = mode_ == Mode::kCrew ? crew_sizer_.size() + 1 : resources_.threads->limit;
  return 2 * workers + 2 + extra_depth_;
}

TaskSize TaskWindow::next_task_size() const {
  const size_t shares = std::max(depth(), 4 * open_windows);
  TaskSizer::Bounds bounds{1, SIZE_MAX, resources_.memory->limit() / shares};
  if (mode_ == Mode::kNative) bounds.unit = settings_.unit;
  // Handing the host's lock to the consumer and back costs far more than waking a thread.
  if (mode_ != Mode::kNative) bounds.time = 8 * kMillisecond;
  if (mode_ == Mode::kCrew) bounds.slots = std::max<size_t>(1, user_buffer() / depth());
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
      const size_t most_tasks = task_sizer_.has_measured() ? depth() : crew_sizer_.size();
      const bool within_buffer =
          mode_ != Mode::kCrew || static_cast<size_t>(end - front_) <= user_buffer();
      if (static_cast<size_t>(place - tasks_.begin()) >= most_tasks || !within_buffer ||
          !resources_.memory->has_room(size.bytes)) {
        return;
      }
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
  task->allowance =
      size.bytes + std::min(size.bytes + kSurprise, resources_.memory->limit() / depth());
  task->memory.resize(size.bytes);
  if (plan_->has_native_start) {
    ThreadPool::instance().submit(
        [self = shared_from_this(), task] { self->run_native_phase(task); });
    ++on_pool_;
  } else {
    task->phase = Task::Phase::kPrepared;
    crew_needed_.notify_one();
  }
  tasks_.insert(place, task);
}

bool TaskWindow::front_is_ready() const {
  const auto ready = mode_ == Mode::kOnDemand ? Task::Phase::kPrepared : Task::Phase::kDone;
  return !tasks_.empty() && tasks_[0]->begin == front_ && tasks_[0]->phase == ready;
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
  if (on_pool_ == 0 && calling_ == 0) idle_since_ = wall_time();
  if (front_is_ready()) front_ready_.notify_one();
  wake_crew();
}

void TaskWindow::wake_crew() {
  if (mode_ != Mode::kCrew) return;
  if (crew_sizer_.size() > benched_from_) {
    benched_from_ = crew_sizer_.size();
    crew_grown_.notify_all();
  }
  if (calling_ < crew_sizer_.size() && next_to_call()) crew_needed_.notify_one();
}

// The pool's side.

// Returns where it stopped, which is early if the task has used up its allowance of memory.
Position TaskWindow::make_native_blocks(Task& task) const {
  auto block_slots = static_cast<Position>(task.block_slots);
  Position at = task.begin;
  while (at < task.end && task.cost.held_bytes <= task.allowance) {
    const Position lead = at == task.begin ? task.lead_slots : 0;
    const Position count = std::min({task.end - at, block_slots, lead > 0 ? lead : block_slots});
    const Positions positions = consecutive(at, count);
    Workspace& workspace = task.workspace.emplace(
        resources_.threads, count > 1 ? task.allowance : Workspace::kUnlimited);
    try {
      if (mode_ == Mode::kNative) {
        task.blocks.push_back(evaluate(plan_, positions, workspace));
      } else {
        task.prepared = Prepared(plan_, positions, workspace);
      }
    } catch (const Overdrawn&) {
      block_slots = std::max<Position>(1, count / 8);
      continue;
    }
    at += count;
    task.cost.held_bytes += workspace.live_bytes() + (is_sparse() ? count * sizeof(Gap) : 0);
    task.cost.peak_bytes = std::max(task.cost.peak_bytes, workspace.peak_bytes() / count);
    if (mode_ != Mode::kNative) break;
  }
  return at;
}

void TaskWindow::run_native_phase(const TaskPtr& task) {
  const StopScope scope(&task->cancelled);
  const Nanoseconds start = wall_time();
  Position end = task->end;
  ++resources_.threads->busy;
  try {
    end = make_native_blocks(*task);
  } catch (...) {
    task->fatal = std::current_exception();
  }
  --resources_.threads->busy;
  task->cost.slots = end - task->begin;
  task->cost.time = wall_time() - start;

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

// Returns where it stopped, which is early if the task has used up its allowance of memory.
Position TaskWindow::run_user_phase(Task& task) const {
  // The user's code cannot be run again, so its results are weighed a portion at a time. One
  // portion takes half the budget if elements suddenly grow to 8 MiB.
  const size_t elements = std::clamp<size_t>(resources_.memory->limit() >> 24, 4, 64);
  const auto portion = static_cast<Position>(traits_.positions_of(elements));
  const StopScope scope(&task.cancelled);
  const Nanoseconds start = wall_time();
  Position at = task.begin;
  try {
    Workspace workspace(resources_.threads);

    size_t foreign = 0;
    for (task.cost.held_bytes = 0; at < task.end && task.cost.held_bytes <= task.allowance;) {
      const Position count =
          settings_.fixed_block_slots > 0 ? task.end - at : std::min(portion, task.end - at);
      const Block& block = task.blocks.emplace_back(
          evaluate(plan_, consecutive(at, count), workspace, &task.prepared));
      at += count;
      if (block.values) foreign += foreign_bytes(*block.values);
      task.cost.held_bytes = workspace.live_bytes() + foreign;
    }
    task.cost.peak_bytes += workspace.peak_bytes() / (at - task.begin);
  } catch (const std::exception&) {
    task.fatal = std::current_exception();
    at = task.end;
  }
  task.prepared = {};
  // The result may still hold what was prepared, as a filter's does.
  if (task.workspace) task.cost.held_bytes += task.workspace->live_bytes();
  task.cost.slots = at - task.begin;
  task.cost.time = std::max(task.cost.time, wall_time() - start);
  return at;
}

void TaskWindow::serve_as_crew(size_t member) {
  Lock lock(mutex_);
  // An interrupted start may have started its thread all the same.
  if (!serving_.insert(member).second) return;
  pthread_getcpuclockid(pthread_self(), &crew_clocks_.emplace_back());
  while (true) {
    wait_idly(lock, crew_needed_,
              [&] { return closed_ || member >= crew_sizer_.size() || next_to_call(); });
    if (closed_) return;
    if (member >= crew_sizer_.size()) {
      wake_crew();  // It may have been woken in another's place.
      wait_idly(lock, crew_grown_, [&] {
        if (member >= crew_sizer_.size()) benched_from_ = std::min(benched_from_, member);
        return closed_ || member < crew_sizer_.size();
      });
      continue;
    }
    TaskPtr task = next_to_call();
    task->phase = Task::Phase::kCalling;
    ++calling_;
    wake_crew();
    const Nanoseconds start = wall_time();
    const bool is_small_crew = crew_sizer_.size() <= resources_.threads->limit;
    crew_sizer_.task_started(start);
    lock.unlock();
    const Nanoseconds cpu_start = thread_cpu_time();
    const Position end = task->fatal ? task->end : run_user_phase(*task);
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
  while (mode_ == Mode::kCrew && hired_ < crew_sizer_.size()) {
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
  // Idle workers followed by a starved consumer mean that it takes its elements in bursts.
  if (std::exchange(had_time_to_spare_, false)) {
    extra_depth_ = std::min(extra_depth_ + depth() / 2, 8 * (depth() - extra_depth_));
    launch();
  }
  crew_sizer_.consumer_starved();
  for (Nanoseconds cpu_before = -1; !front_is_ready();) {
    hire(lock);
    wait_briefly(lock, front_ready_, [this] { return front_is_ready(); });
    if (mode_ != Mode::kCrew || front_is_ready()) continue;
    const Nanoseconds cpu = crew_cpu_time();
    if (cpu_before >= 0 && cpu - cpu_before < 2 * kMillisecond && calling_ >= crew_sizer_.size()) {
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
  if (idle_since_ != 0 && wall_time() - idle_since_ > 5 * kMillisecond) had_time_to_spare_ = true;
  idle_since_ = 0;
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
  started_ = had_time_to_spare_ = false;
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
