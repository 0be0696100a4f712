#include "headrace/engine/crew_sizer.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace headrace {
namespace {

constexpr Nanoseconds kPeriod = 20 * kMillisecond;
constexpr Nanoseconds kLongCalm = 1'000 * kMillisecond;
constexpr size_t kLongestRest = 256;
constexpr size_t kPeriodsOfChange = 3;

constexpr double kWorthwhileGain = 1.25;
constexpr double kTolerableLoss = 0.95;
constexpr double kHeadroom = 2;

// Loads, in cores.
constexpr double kMostlyWaiting = 0.5;
constexpr double kNearlyOneCore = 0.8;

// Quicker calls would spend more on passing the lock around than they could gain.
constexpr double kQuickestSharedCall = 20 * kMicrosecond;

}  // namespace

void CrewSizer::Rest::fail() { periods = std::exchange(next, std::min(kLongestRest, 2 * next)); }

void CrewSizer::add_busy_time(Nanoseconds now) {
  const Nanoseconds passed = now - std::exchange(last_event_, now);
  if (running_ > 0) period_.busy_time += passed;
  if (calm_since_ < 0) {
    calm_since_ = now;
    calm_thread_time_ = 0;
  } else {
    calm_thread_time_ += passed * static_cast<Nanoseconds>(running_);
  }
}

void CrewSizer::task_started(Nanoseconds now) {
  add_busy_time(now);
  ++running_;
}

void CrewSizer::task_finished(Nanoseconds now, size_t slots, Nanoseconds cpu_time) {
  add_busy_time(now);
  --running_;
  if (tasks_to_ignore_ > 0) {
    --tasks_to_ignore_;
    period_.busy_time = 0;
    return;
  }
  ++period_.tasks;
  period_.slots += slots;
  period_.cpu_time += cpu_time;
  // Threads that start together end together, so a period is whole rounds.
  if (period_.busy_time < kPeriod || period_.tasks % size_ != 0) return;
  const auto busy = static_cast<double>(period_.busy_time);
  resize(review(now, static_cast<double>(period_.slots) / busy,
                static_cast<double>(period_.cpu_time) / busy));
}

void CrewSizer::consumer_starved() {
  period_.starved = true;
  calm_since_ = -1;
}

void CrewSizer::all_asleep() {
  size_before_ = 0;
  if (size_ == most_) return;
  usual_load_ = 0;
  resize(most_);
}

void CrewSizer::resize(size_t size) {
  period_ = {};
  if (size == size_) return;
  // Tasks that began at another size say nothing about this one.
  tasks_to_ignore_ = running_;
  size_ = size;
}

// What earlier trials showed no longer holds once the code has begun to wait, or stopped.
bool CrewSizer::notice_change(double load) {
  if (usual_load_ == 0) usual_load_ = load;
  const bool is_usual = load <= 2 * usual_load_ && 2 * load >= usual_load_;
  unusual_periods_ = is_usual ? 0 : unusual_periods_ + 1;
  if (unusual_periods_ < kPeriodsOfChange) return false;
  usual_load_ = load;
  unusual_periods_ = 0;
  from_growing_ = from_shrinking_ = {};
  return true;
}

size_t CrewSizer::size_for_calm(Nanoseconds now) {
  if (calm_since_ < 0 || now - calm_since_ < kLongCalm) return size_;
  const double at_work =
      static_cast<double>(calm_thread_time_) / static_cast<double>(now - calm_since_);
  calm_since_ = -1;
  const auto needed = static_cast<size_t>(std::ceil(kHeadroom * at_work));
  if (needed >= size_) return size_;
  from_growing_ = {};
  usual_load_ = 0;
  // By half at most, since a pause in training looks the same.
  return std::max(needed, (size_ + 1) / 2);
}

size_t CrewSizer::size_to_try(double rate, double load, bool has_changed) const {
  const bool may_grow = from_growing_.periods == 0 && size_ < most_;
  if (load < kMostlyWaiting) return may_grow ? std::min(most_, 16 * size_) : size_;
  // Code that has stopped waiting most likely holds the lock, and is then no quicker on a half.
  const bool may_shrink = from_shrinking_.periods == 0;
  if ((has_changed || unusual_periods_ > 0) && may_shrink && size_ > cores_) return 1;
  const bool is_slow = static_cast<double>(size_) / rate > kQuickestSharedCall * calls_per_slot_;
  if (may_grow && is_slow && (size_ < cores_ || load < kNearlyOneCore))
    return std::min(most_, 2 * size_);
  return may_shrink ? (size_ + 1) / 2 : size_;
}

size_t CrewSizer::review(Nanoseconds now, double rate, double load) {
  if (const size_t before = std::exchange(size_before_, 0)) {
    const bool grew = size_ > before;
    const bool is_kept = rate >= rate_before_ * (grew ? kWorthwhileGain : kTolerableLoss);

    if (!is_kept) {
      (grew ? from_growing_ : from_shrinking_).fail();
      return before;
    }
    usual_load_ = 0;
    // The size that it came from is known to be no better, so it is not tried at once.
    if (size_ == 2 * before) from_shrinking_.periods = Rest().next;
    if (before == 2 * size_) from_growing_.periods = Rest().next;
  }
  for (Rest* rest : {&from_growing_, &from_shrinking_}) rest->periods -= rest->periods > 0 ? 1 : 0;
  const bool has_changed = notice_change(load);
  if (!period_.starved) return size_for_calm(now);
  const size_t size = size_to_try(rate, load, has_changed);
  if (size != size_) size_before_ = size_;
  rate_before_ = rate;
  return size;
}

}  // namespace headrace
