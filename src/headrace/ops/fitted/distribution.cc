#include "headrace/ops/fitted/distribution.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace headrace::ops {

Distribution::Table Distribution::merged(const Table& left, const Table& right) {
  Table both(left.size() + right.size());
  size_t l = 0;
  size_t r = 0;
  auto next = both.begin();
  // Without branches, since which side comes next cannot be predicted.
  while (l < left.size() && r < right.size()) {
    const auto takes_left = static_cast<size_t>(left[l].value <= right[r].value);
    const auto takes_right = static_cast<size_t>(right[r].value <= left[l].value);
    *next++ = {std::min(left[l].value, right[r].value),
               takes_left * left[l].weight + takes_right * right[r].weight};
    l += takes_left;
    r += takes_right;
  }
  next = std::copy(left.data() + l, left.data() + left.size(), next);
  both.erase(std::copy(right.data() + r, right.data() + right.size(), next), both.end());
  return both;
}

// Each stretch of ranks gives its weight to the value in its middle.
Distribution::Table Distribution::thinned(const Table& table) const {
  constexpr size_t kMostKept = 16384;
  const size_t kept = std::min(kMostKept, limit_ / 2);
  uint64_t total = 0;
  for (const Entry& entry : table) total += entry.weight;
  Table thin;
  thin.reserve(kept + 2);
  thin.push_back({table.front().value, 0});
  const auto give = [&](double value, uint64_t weight) {
    if (thin.back().value != value) thin.push_back({value, 0});
    thin.back().weight += weight;
  };
  auto entry = table.begin();
  uint64_t passed = 0;
  for (uint64_t stretch = 1, begin = 0; stretch <= kept; ++stretch) {
    const auto end = static_cast<uint64_t>(static_cast<unsigned __int128>(total) * stretch / kept);
    while (passed + entry->weight <= begin + (end - begin) / 2) passed += entry++->weight;
    give(entry->value, end - begin);
    begin = end;
  }
  give(table.back().value, 0);
  return thin;
}

Distribution::Table Distribution::take_pending() {
  const hwy::Sorter sort;
  sort(pending_.data(), pending_.size(), hwy::SortAscending());
  Table counted;
  counted.reserve(pending_.size());
  for (const double value : pending_) {
    if (counted.empty() || counted.back().value != value) counted.push_back({value, 0});
    ++counted.back().weight;
  }
  pending_.clear();
  return counted;
}

void Distribution::count_pending() {
  table_ = table_.empty() ? take_pending() : merged(table_, take_pending());
  // As many as the table has, so that merging costs the same for each value at any size.
  most_pending_ = std::clamp(table_.size(), most_pending_, std::max(most_pending_, limit_ + 1));
  if (table_.size() <= limit_) return;
  Table carry = thinned(std::exchange(table_, {}));
  auto level = levels_.begin();
  for (; level != levels_.end() && !level->empty(); ++level)
    carry = thinned(merged(std::exchange(*level, {}), carry));
  (level == levels_.end() ? levels_.emplace_back() : *level) = std::move(carry);
}

void Distribution::finish() {
  Table all = take_pending();
  for (const Table& level : std::exchange(levels_, {})) all = merged(all, level);
  table_ = merged(all, table_);
  uint64_t total = 0;
  for (Entry& entry : table_) entry.weight = total += entry.weight;
}

double Distribution::at_rank(double rank) const {
  if (rank <= 0) return table_.front().value;
  if (rank + 1 >= static_cast<double>(size())) return table_.back().value;
  return std::ranges::upper_bound(table_, static_cast<uint64_t>(rank), {}, &Entry::weight)->value;
}

double Distribution::quantile(double share) const {
  const double rank = static_cast<double>(size()) * share - 1;
  const double above = at_rank(std::floor(rank) + 1);
  if (rank != std::floor(rank)) return above;
  return above - (above / 2 - at_rank(rank) / 2);
}

}  // namespace headrace::ops
