#include "headrace/engine/pooled_stream.h"

#include <algorithm>
#include <deque>

#include "headrace/base/host.h"
#include "headrace/base/thread_pool.h"
#include "headrace/engine/ahead_stream.h"
#include "headrace/engine/task_sizer.h"
#include "headrace/plan/bulk.h"
#include "headrace/plan/random_stage.h"
#include "headrace/plan/run_stage.h"
#include "headrace/stages/element_stream.h"

// One thread reads the parent and gathers its slots into jobs, the pool works on several jobs at
// once, and the consumer takes them in order.
namespace headrace {
namespace {

using Chain = std::vector<ElementStagePtr>;

struct JoinedTrail final : Trail {
  struct Part {
    size_t begin;
    Checkpoint first;
  };

  Checkpoint place(size_t slot) const {
    const Part& part = *std::prev(std::ranges::upper_bound(parts, slot, {}, &Part::begin));
    return {part.first.trail, part.first.slot + slot - part.begin};
  }
  Json state_after(size_t slot) const override { return place(slot).state(); }
  Origin origin(size_t slot) const override { return place(slot).origin(); }

  std::vector<Part> parts;
};

struct Job {
  enum class Phase { kFilling, kFull, kRunning, kDone };

  explicit Job(std::shared_ptr<Budget> budget) : memory(std::move(budget)) {}

  Phase phase = Phase::kFilling;
  Reservation memory;
  std::atomic<bool> cancelled{false};
  BlockBuilder input;
  const std::shared_ptr<JoinedTrail> trail = std::make_shared<JoinedTrail>();
  Block output;
  std::exception_ptr fatal;
};

using JobPtr = std::shared_ptr<Job>;

class Jobs : public std::enable_shared_from_this<Jobs> {
 public:
  Jobs(Chain chain, Resources resources)
      : chain_(std::move(chain)), resources_(std::move(resources)) {}

  size_t depth() const { return 2 * resources_.threads->limit + 1; }

  // Takes some of the slots at hand. Returns whether they have begun a new job.
  bool add(Cursor& input) {
    const std::lock_guard lock(mutex_);
    const bool is_new = jobs_.empty() || jobs_.back()->phase != Job::Phase::kFilling;
    if (is_new) jobs_.push_back(std::make_shared<Job>(resources_.memory));
    Job& job = *jobs_.back();
    const TaskSizer::Bounds bounds = TaskSizer::bulk(1, resources_.memory->limit() / depth());
    const size_t wanted = std::max(sizer_.choose(bounds).block_slots, job.input.size() + 1);
    const size_t count = std::min(input.available(), wanted - job.input.size());
    const Block& block = input.block();
    if (const size_t row = block.row_of(input.slot()); block.values) {
      const size_t rows = block.row_of(input.slot() + count) - row;
      job.memory.resize(job.memory.bytes() + payload_bytes(*block.values, row, rows));
    }
    job.trail->parts.push_back({job.input.size(), input.here()});
    job.input.append(block, input.slot(), count);
    input.advance(count);
    if (job.input.size() == wanted || job.memory.bytes() >= bounds.block_bytes) seal(job);
    return is_new;
  }

  void end_input() {
    const std::lock_guard lock(mutex_);
    if (!jobs_.empty()) seal(*jobs_.back());
  }

  // The first job's result. It does not wait to be filled, since the parent may be slow.
  Parcel take() {
    JobPtr job;  // Destroyed once the lock is free.
    std::unique_lock lock(mutex_);
    job = jobs_.front();
    seal(*job);
    wait_interruptibly(lock, job_done_, [&] { return job->phase == Job::Phase::kDone; });
    if (job->fatal) std::rethrow_exception(job->fatal);
    jobs_.pop_front();
    return {std::move(job->output), job->trail};
  }

  // Waits for nothing.
  void abandon() {
    std::deque<JobPtr> abandoned;
    const std::lock_guard lock(mutex_);
    abandoned.swap(jobs_);
    for (const JobPtr& job : abandoned) job->cancelled = true;
  }

 private:
  // These two need the mutex.
  void seal(Job& job) {
    if (job.phase == Job::Phase::kFilling) job.phase = Job::Phase::kFull;
    launch();
  }

  void launch() {
    for (const JobPtr& job : jobs_) {
      if (running_ == resources_.threads->limit) return;
      if (job->phase != Job::Phase::kFull) continue;
      ThreadPool::instance().submit([self = shared_from_this(), job] { self->run(*job); });
      job->phase = Job::Phase::kRunning;
      ++running_;
    }
  }

  void run(Job& job) {
    const StopScope scope(&job.cancelled);
    const Nanoseconds start = wall_time();
    const size_t slots = job.input.size();
    Workspace workspace(resources_.threads);
    ++resources_.threads->busy;
    try {
      job.output = apply(job, workspace);
    } catch (...) {
      job.fatal = std::current_exception();
    }
    --resources_.threads->busy;

    const std::lock_guard lock(mutex_);
    const size_t peak = job.memory.bytes() + workspace.peak_bytes();
    job.memory.resize(job.memory.bytes() + workspace.live_bytes());
    if (!job.fatal) sizer_.record({slots, wall_time() - start, peak / slots, job.memory.bytes()});
    job.phase = Job::Phase::kDone;
    --running_;
    launch();
    job_done_.notify_one();
  }

  Block apply(Job& job, Workspace& workspace) const {
    Block block = job.input.finish();
    for (const ElementStagePtr& stage : chain_) {
      check_stop();
      block = run_element_stage(*stage, block, {}, workspace);
    }
    set_origins(block,
                [&](size_t slot) { return [at = job.trail->place(slot)] { return at.origin(); }; });
    return block;
  }

  const Chain chain_;
  const Resources resources_;
  std::mutex mutex_;
  std::condition_variable job_done_;
  std::deque<JobPtr> jobs_;
  size_t running_ = 0;
  TaskSizer sizer_;
};

// Has a hole for each job that it begins, so reading it ahead is what keeps the pool supplied.
class JobFiller final : public Stream {
 public:
  JobFiller(StreamPtr parent, const std::vector<MeterPtr>& meters, std::shared_ptr<Jobs> jobs)
      : Stream(*parent, meters), input_(std::move(parent)), jobs_(std::move(jobs)) {}

  Parcel next(size_t /*wanted*/) override {
    while (input_.fill(SIZE_MAX)) {
      if (jobs_->add(input_)) return {{nullptr, {{0, nullptr}}}, nullptr};
      check_interrupt();
    }
    jobs_->end_input();
    return {};
  }

  Checkpoint checkpoint() override { return input_.checkpoint(); }
  void start() override { input_.stream().start(); }

  void restore(const Json& state) override {
    jobs_->abandon();
    input_.restore(state);
  }

 private:
  Cursor input_;
  const std::shared_ptr<Jobs> jobs_;
};

class PooledStream final : public Stream {
 public:
  PooledStream(StreamPtr begun, std::shared_ptr<Jobs> jobs)
      : Stream(begun->venue(), begun->outline()),
        begun_(std::move(begun)),
        jobs_(std::move(jobs)),
        delivered_(begun_->checkpoint()) {}

  ~PooledStream() override { jobs_->abandon(); }

  Parcel next(size_t /*wanted*/) override {
    if (begun_->next(1).block.size() == 0) {
      delivered_ = begun_->checkpoint();
      return {};
    }
    Parcel parcel = jobs_->take();
    delivered_ = {parcel.trail, parcel.block.size() - 1};
    return parcel;
  }

  Checkpoint checkpoint() override { return delivered_; }
  void start() override { begun_->start(); }
  bool runs_ahead() const override { return true; }

  void restore(const Json& state) override {
    begun_->restore(state);
    delivered_ = begun_->checkpoint();
  }

 private:
  const StreamPtr begun_;
  const std::shared_ptr<Jobs> jobs_;
  Checkpoint delivered_;
};

StreamPtr make_pooled_stream(StreamPtr parent, Chain chain, const Resources& resources) {
  std::vector<MeterPtr> meters;
  for (const ElementStagePtr& stage : chain)
    std::ranges::copy(stage->listed_meters(), std::back_inserter(meters));
  const auto jobs = std::make_shared<Jobs>(std::move(chain), resources);
  auto filler = std::make_shared<JobFiller>(std::move(parent), meters, jobs);
  return std::make_shared<PooledStream>(
      make_paced_stream(std::move(filler), jobs->depth(), resources), jobs);
}

// A random stage's positions depend on the failures before it, so it cannot begin early.
bool can_run_out_of_turn(const ElementStagePtr& stage) {
  return stage->venue() == Venue::kNative &&
         dynamic_cast<const RandomStage*>(stage.get()) == nullptr;
}

}  // namespace

StreamPtr apply_to_stream(StreamPtr parent, const Chain& chain, const Resources& resources,
                          int64_t lane, int64_t lanes) {
  for (auto stage = chain.begin(); stage != chain.end();) {
    const auto end = std::find_if_not(stage, chain.end(), can_run_out_of_turn);
    if (!parent->on_demand() && std::any_of(stage, end, works_in_bulk)) {
      parent = make_pooled_stream(std::move(parent), {stage, end}, resources);
      stage = end;
    } else {
      parent = make_element_stream(std::move(parent), *stage++, resources.threads, lane, lanes);
    }
  }
  return parent;
}

}  // namespace headrace
