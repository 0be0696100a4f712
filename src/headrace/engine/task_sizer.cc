#include "headrace/engine/task_sizer.h"

#include <algorithm>

namespace headrace {
namespace {

constexpr double kTaskBytes = 8 << 20;
constexpr size_t kGrowth = 8;

size_t slots_within(double total, double each) {
  return static_cast<size_t>(std::clamp(total / std::max(each, 1.0), 1.0, 1e9));
}

}  // namespace

void TaskSizer::record(const Cost& cost) {
  if (cost.slots == 0) return;
  // A task much larger than any before it says more than they did together.
  const double weight = cost.slots >= 2 * largest_task_ ? 1 : 0.25;
  const auto slots = static_cast<double>(cost.slots);
  const auto follow = [weight](double& estimate, double seen) {
    estimate += weight * (seen - estimate);
  };
  // Estimates of memory rise at once, and only fall gradually.
  const auto bound = [&](double& estimate, double seen) {
    estimate = std::max(estimate, seen);
    follow(estimate, seen);
  };
  follow(time_, static_cast<double>(cost.time) / slots);
  bound(peak_bytes_, static_cast<double>(cost.peak_bytes));
  bound(held_bytes_, static_cast<double>(cost.held_bytes) / slots);
  largest_task_ = std::max(largest_task_, cost.slots);
}

TaskSize TaskSizer::choose(const Bounds& bounds) const {
  if (!has_measured()) return {1, 1, 0};
  const auto most_bytes = static_cast<double>(bounds.bytes);
  const double slot_peak = std::max(peak_bytes_, held_bytes_);
  size_t slots = std::min({bounds.slots, largest_task_ * kGrowth,
                           slots_within(static_cast<double>(bounds.time), time_),
                           slots_within(std::min(kTaskBytes, most_bytes / 2), held_bytes_)});
  const double block_bytes = std::min(static_cast<double>(bounds.block_bytes), most_bytes / 2);
  size_t block = std::min({slots, bounds.block_slots, slots_within(block_bytes, slot_peak)});
  if (bounds.unit > 1 && bounds.unit <= slots_within(most_bytes, slot_peak)) {
    block = std::max(bounds.unit, block / bounds.unit * bounds.unit);
  }
  slots = std::max(block, slots / block * block);
  const double bytes =
      held_bytes_ * static_cast<double>(slots - block) + slot_peak * static_cast<double>(block);
  return {block, slots, static_cast<size_t>(bytes)};
}

}  // namespace headrace
