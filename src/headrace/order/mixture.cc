#include "headrace/order/mixture.h"

#include <algorithm>
#include <utility>

namespace headrace {

Mixture::Mixture(std::vector<int64_t> shares) : shares_(std::move(shares)) {
  for (const int64_t share : shares_) {
    if (share < 0) fail(ErrorKind::kValue, "the weights of a mixture cannot be negative");
    if (__builtin_add_overflow(total_, share, &total_)) {
      fail(ErrorKind::kValue, "the weights of a mixture are too far apart");
    }
  }
  if (total_ == 0) fail(ErrorKind::kValue, "a mixture needs at least one dataset with a weight");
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

Positions Mixture::draws_before(Position end) const {
  Positions draws(shares_.size());
  int64_t remaining = total_;
  for (size_t dataset = 0; remaining > 0; ++dataset) {
    const int64_t later = remaining - shares_[dataset];
    const auto passed_on = static_cast<Position>(__int128{end} * later / remaining);
    draws[dataset] = end - passed_on;
    end = passed_on;
    remaining = later;
  }
  return draws;
}

PhasedMixture::PhasedMixture(const Phases& phases) {
  for (const auto& [start, shares] : phases) {
    if (shares.size() != phases[0].second.size() ||
        (starts_.empty() ? start != 0 : start <= starts_.back())) {
      fail(ErrorKind::kValue, "a mixture's phases must rise from 0, and have as many shares each");
    }
    starts_.push_back(start);
    mixtures_.emplace_back(shares);
  }
  if (starts_.empty()) fail(ErrorKind::kValue, "a mixture needs weights");
}

size_t PhasedMixture::dataset_at(Position position) const {
  const size_t phase = std::ranges::upper_bound(starts_, position) - starts_.begin() - 1;
  return mixtures_[phase].select(position).dataset;
}

Positions PhasedMixture::draws(Position begin, Position end) const {
  Positions draws = mixtures_[0].draws_before(0);
  for (size_t phase = 0; phase < starts_.size(); ++phase) {
    const Position from = std::max(begin, starts_[phase]);
    const Position to = phase + 1 < starts_.size() ? std::min(end, starts_[phase + 1]) : end;
    if (from >= to) continue;
    const Positions before = mixtures_[phase].draws_before(from);
    const Positions after = mixtures_[phase].draws_before(to);
    for (size_t i = 0; i < draws.size(); ++i) draws[i] += after[i] - before[i];
  }
  return draws;
}

}  // namespace headrace
