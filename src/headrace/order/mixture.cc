#include "headrace/order/mixture.h"

#include <utility>

namespace headrace {

Mixture::Mixture(std::vector<int64_t> shares) : shares_(std::move(shares)) {
  if (shares_.empty()) fail(ErrorKind::kValue, "a mixture needs at least one dataset");
  for (const int64_t share : shares_) {
    if (share <= 0) fail(ErrorKind::kValue, "the weights of a mixture must be positive");
    if (__builtin_add_overflow(total_, share, &total_)) {
      fail(ErrorKind::kValue, "the weights of a mixture are too far apart");
    }
  }
}

Selection Mixture::select(Position position) const {
  int64_t remaining = total_;
  for (size_t dataset = 0;; ++dataset) {
    // Of the first `position` turns, `passed_on` go to later datasets.
    const int64_t later = remaining - shares_[dataset];
    const __int128 scaled = __int128{position} * later;
    auto passed_on = static_cast<Position>(scaled / remaining);
    auto rest = static_cast<int64_t>(scaled - __int128{passed_on} * remaining);
    if (rest < 0) {
      --passed_on;
      rest += remaining;
    }
    if (rest < shares_[dataset]) return {dataset, position - passed_on};
    position = passed_on;
    remaining = later;
  }
}

}  // namespace headrace
