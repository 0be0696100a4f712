#include "headrace/plan/meter.h"

#include "headrace/base/fork.h"
#include "headrace/base/trace.h"

namespace headrace {
namespace {

// What the timers within a timer need of it. Nothing here is ever followed: the user's code may
// switch greenlets, whose timers share a thread's stack and end in any order.
struct OpenTimer {
  const void* timer;
  const void* meter;
  bool is_users;
  bool is_work;
  bool has_span;
  Times inner = {};  // What it leaves out.
};

// From the outermost to the innermost.
thread_local std::vector<OpenTimer> open_timers;

bool outer_leaves_out(const OpenTimer& outer, const Meter& inner, bool inner_is_work) {
  if (!outer.is_users || outer.meter == &inner) return true;
  return !outer.is_work && !inner_is_work && inner.is_followed.load(std::memory_order_relaxed);
}

void add_time(std::atomic<Nanoseconds>& total, Nanoseconds time) {
  if (time > 0) total.fetch_add(time, std::memory_order_relaxed);
}

}  // namespace

void Meter::add_help(Nanoseconds time) {
  add_time(wall_time, time);
  add_time(cpu_time, time);
}

void Meter::tally(std::string_view quantity, std::string_view subject, uint64_t amount) {
  if (!is_metering()) return;
  const std::scoped_lock lock(leaf_mutex(this));
  // Stages report in the same order each time, so the search begins after the last find.
  for (size_t tried = 0; tried < tallies_.size(); ++tried) {
    last_tally_ = (last_tally_ + 1) % tallies_.size();
    Tally& known = tallies_[last_tally_];
    if (known.quantity == quantity && known.subject == subject) {
      known.amount += amount;
      return;
    }
  }
  last_tally_ = tallies_.size();
  tallies_.push_back({std::string(quantity), std::string(subject), amount});
}

std::vector<Tally> Meter::tallies() const {
  const std::scoped_lock lock(leaf_mutex(this));
  return tallies_;
}

MeterTimer::MeterTimer(Meter& meter, Scope scope, int weight)
    : scope_(scope),
      weight_(scope == Scope::kWork || (scope == Scope::kStream && !meter.times_itself) ? weight
                                                                                        : 0) {
  if (!is_metering()) return;
  std::vector<OpenTimer>& open = open_timers;
  // Time that is nobody's needs measuring only to take it out of somebody's.
  const bool is_traced = trace::is_on();
  if (weight_ == 0 && open.empty() && !is_traced) return;
  // A stream's span would only repeat that of its work, and a sample would mislead.
  const bool repeats = !open.empty() && open.back().meter == &meter && open.back().has_span;
  const bool is_shown = is_traced && !repeats && weight_ <= 1;
  open.push_back(
      {this, &meter, meter.venue == Venue::kUser, scope == Scope::kWork, is_shown && weight_ > 0});
  meter_ = &meter;
  start_ = thread_times();
  if (is_shown) traced_from_ = wall_time();
}

MeterTimer::~MeterTimer() {
  if (meter_ == nullptr) return;
  Times spent = thread_times();
  spent.add(start_, -1);
  std::vector<OpenTimer>& open = open_timers;
  auto own = open.end() - 1;
  while (own->timer != this) --own;
  const Times inner = own->inner;
  const bool is_nested = own != open.begin();
  if (is_nested && outer_leaves_out(own[-1], *meter_, scope_ == Scope::kWork))
    own[-1].inner.add(spent, 1);
  open.erase(own);
  const bool is_slow = spent.wall > kMoment;
  if (scope_ == Scope::kWork && is_slow != meter_->slow.load(std::memory_order_relaxed))
    meter_->slow.store(is_slow, std::memory_order_relaxed);
  if (traced_from_ != 0 && weight_ > 0) {
    trace::span("stage", meter_->name, traced_from_, wall_time());
  } else if (traced_from_ != 0 && is_slow && scope_ == Scope::kStream) {
    trace::span("stage", "block up to " + meter_->name, traced_from_, wall_time());
  } else if (traced_from_ != 0 && is_slow && is_nested) {
    trace::span("wait", "waiting for input", traced_from_, wall_time());
  }
  spent.add(inner, -1);
  add_time(meter_->wall_time, spent.wall * weight_);
  add_time(meter_->cpu_time, spent.cpu * weight_);
  add_time(meter_->core_wait_time, spent.core_wait * weight_);
  add_time(meter_->lock_wait_time, spent.lock_wait * weight_);
  add_time(meter_->lock_held_time, spent.lock_held * weight_);
}

OutlinePtr extend_outline(std::vector<OutlinePtr> parents, const std::vector<MeterPtr>& meters) {
  for (const MeterPtr& meter : meters) {
    for (const OutlinePtr& parent : parents) parent->meter->is_followed = true;
    parents = {std::make_shared<Outline>(Outline{meter, std::move(parents)})};
  }
  return parents.at(0);
}

}  // namespace headrace
