#include "headrace/engine/depth_sizer.h"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

constexpr size_t kFewestTasks = 4;
constexpr size_t kMostTasks = 256;
constexpr size_t kTasksForJitter = 3;
constexpr Nanoseconds kWorthwhileRest = 5 * kMillisecond;

}  // namespace

void DepthSizer::consumer_came(Nanoseconds now, size_t ready) {
  if (filled_at_ >= 0 && now - filled_at_ > kWorthwhileRest) had_time_to_spare_ = true;
  filled_at_ = -1;
  reserve_.sufficed(now, 1, ready - std::min(ready, kTasksForJitter), kFewestTasks);
}

void DepthSizer::consumer_starved(Nanoseconds now, size_t usual) {
  // Idle workers followed by a starved consumer mean that it takes its elements in bursts.
  const bool was_burst = std::exchange(had_time_to_spare_, false);
  reserve_.fell_short(now, std::max(usual, was_burst ? std::min(kMostTasks, 2 * size()) : 0));
}

void DepthSizer::restart() {
  filled_at_ = -1;
  had_time_to_spare_ = false;
}

}  // namespace headrace
