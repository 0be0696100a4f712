#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace headrace::ops {

// The sorted values of a stream, in bounded memory.
//
// Values are counted exactly until there are more than `limit` distinct ones. Such a table is
// thinned to `kept` evenly spaced ranks, which moves a rank by 1/(2 kept) of its weight at most.
// Two thinned tables of one level are merged and thinned into one of the next, as a binary counter
// carries. So among n values a rank is off by n (1 + log2(n / limit)) / (2 kept) at most.
class Distribution {
 public:
  explicit Distribution(size_t limit) : limit_(limit) {}

  // Must not be NaN.
  void add(double value) {
    pending_.push_back(value + 0.0);  // Makes a negative zero positive.
    if (pending_.size() >= most_pending_) count_pending();
  }

  // After this nothing may be added, and the others may be called.
  void finish();

  uint64_t size() const { return table_.empty() ? 0 : table_.back().weight; }

  // As NumPy's method "averaged_inverted_cdf". The least and the greatest value are always exact.
  double quantile(double share) const;

 private:
  struct Entry {
    double value;
    uint64_t weight;  // Once finished, with that of all entries before it.
  };
  using Table = std::vector<Entry>;

  static constexpr size_t kLeastPending = 1024;

  static Table merged(const Table& left, const Table& right);
  Table thinned(const Table& table) const;
  Table take_pending();
  void count_pending();
  double at_rank(double rank) const;

  size_t limit_;
  size_t most_pending_ = kLeastPending;
  std::vector<double> pending_;
  Table table_;
  std::vector<Table> levels_;
};

}  // namespace headrace::ops
