#include "headrace/plan/meter.h"

#include "headrace/base/fork.h"
#include "headrace/base/trace.h"

namespace headrace {
namespace {

thread_local MeterTimer* innermost_timer = nullptr;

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
  MeterTimer*& innermost = innermost_timer;
  // Time that is nobody's needs measuring only to take it out of somebody's.
  const bool is_traced = trace::is_on();
  if (weight_ == 0 && innermost == nullptr && !is_traced) return;
  meter_ = &meter;
  outer_ = innermost;
  innermost = this;
  start_ = thread_times();
  // A stream's span would only repeat that of its work, and a sample would mislead.
  const bool repeats = outer_ != nullptr && outer_->meter_ == meter_ && outer_->traced_from_ != 0 &&
                       outer_->weight_ > 0;
  if (is_traced && !repeats && weight_ <= 1) traced_from_ = wall_time();
}

MeterTimer::~MeterTimer() {
  if (meter_ == nullptr) return;
  Times spent = thread_times();
  innermost_timer = outer_;
  spent.add(start_, -1);
  if (outer_ != nullptr && outer_->leaves_out(*this)) outer_->inner_.add(spent, 1);
  const bool is_slow = spent.wall > kMoment;
  if (scope_ == Scope::kWork && is_slow != meter_->slow.load(std::memory_order_relaxed))
    meter_->slow.store(is_slow, std::memory_order_relaxed);
  if (traced_from_ != 0 && weight_ > 0) {
    trace::span("stage", meter_->name, traced_from_, wall_time());
  } else if (traced_from_ != 0 && is_slow && scope_ == Scope::kStream) {
    trace::span("stage", "block up to " + meter_->name, traced_from_, wall_time());
  } else if (traced_from_ != 0 && is_slow && outer_ != nullptr) {
    trace::span("wait", "waiting for input", traced_from_, wall_time());
  }
  spent.add(inner_, -1);
  add_time(meter_->wall_time, spent.wall * weight_);
  add_time(meter_->cpu_time, spent.cpu * weight_);
  add_time(meter_->core_wait_time, spent.core_wait * weight_);
  add_time(meter_->lock_wait_time, spent.lock_wait * weight_);
  add_time(meter_->lock_held_time, spent.lock_held * weight_);
}

bool MeterTimer::leaves_out(const MeterTimer& inner) const {
  if (meter_->venue != Venue::kUser || inner.meter_ == meter_) return true;
  return scope_ != Scope::kWork && inner.scope_ != Scope::kWork &&
         inner.meter_->is_followed.load(std::memory_order_relaxed);
}

OutlinePtr extend_outline(std::vector<OutlinePtr> parents, const std::vector<MeterPtr>& meters) {
  for (const MeterPtr& meter : meters) {
    for (const OutlinePtr& parent : parents) parent->meter->is_followed = true;
    parents = {std::make_shared<Outline>(Outline{meter, std::move(parents)})};
  }
  return parents.at(0);
}

}  // namespace headrace
