#include "headrace/engine/fetch_sizer.h"

#include <algorithm>

namespace headrace {

void FetchSizer::task_finished(Nanoseconds now, Nanoseconds time, Nanoseconds waited) {
  constexpr Nanoseconds kPeriod = 20 * kMillisecond;
  constexpr Nanoseconds kTolerableShare = 8;
  time_ += time;
  waited_ += waited;
  if (time_ < kPeriod) return;
  if (waited_ * kTolerableShare > time_) {
    const size_t most = is_remote_ ? kMostRemote : kMostLocal;
    reserve_.fell_short(now, std::clamp(2 * reserve_.size(), 2 * kFewest, most));
  }
  time_ = waited_ = 0;
}

// Nothing tells how early a read was done, so the need is found by trying fewer.
void FetchSizer::requests_used(Nanoseconds now, size_t count) {
  reserve_.sufficed(now, count, reserve_.size(), is_remote_ ? kFewest : 0);
}

}  // namespace headrace
