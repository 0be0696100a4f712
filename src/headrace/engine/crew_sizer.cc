#include "headrace/engine/crew_sizer.h"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

constexpr Nanoseconds kPeriod = 20 * kMillisecond;
constexpr double kWorthwhileGain = 1.25;

// Quicker calls would spend more on passing the lock around than they could gain.
constexpr double kQuickestSharedCall = 20 * kMicrosecond;

}  // namespace

void CrewSizer::add_busy_time(Nanoseconds now) {
  if (running_ > 0) busy_time_ += now - last_event_;
  last_event_ = now;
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
    busy_time_ = 0;
    return;
  }
  ++tasks_;
  slots_ += slots;
  cpu_time_ += cpu_time;
  // Threads that start together end together, so a period is whole rounds.
  if (busy_time_ >= kPeriod && tasks_ % size_ == 0) review();
}

void CrewSizer::all_asleep() {
  size_before_ = 0;
  if (size_ < most_) resize(most_);
}

void CrewSizer::resize(size_t size) {
  // Tasks that began at another size say nothing about this one.
  tasks_to_ignore_ = size == size_ ? 0 : running_;
  size_ = size;
  tasks_ = slots_ = 0;
  busy_time_ = cpu_time_ = 0;
  starved_ = false;
}

void CrewSizer::review() {
  const auto busy = static_cast<double>(busy_time_);
  const double rate = static_cast<double>(slots_) / busy;
  if (size_before_ > 0 && rate < rate_before_ * kWorthwhileGain) {
    periods_to_rest_ = next_rest_;
    next_rest_ *= 2;
    return resize(std::exchange(size_before_, 0));
  }
  size_before_ = 0;
  const bool mostly_waits = static_cast<double>(cpu_time_) < busy / 2;
  const bool could_gain =
      mostly_waits || (size_ < cores_ && 1 / rate * size_ > kQuickestSharedCall * calls_per_slot_);
  if (periods_to_rest_ > 0) --periods_to_rest_;
  if (!starved_ || !could_gain || size_ == most_ || periods_to_rest_ > 0) return resize(size_);
  size_before_ = size_;
  rate_before_ = rate;
  resize(std::min(most_, size_ * (mostly_waits ? 16 : 2)));
}

}  // namespace headrace
