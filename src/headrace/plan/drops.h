#pragma once

#include <limits>
#include <map>
#include <set>

#include "headrace/data/block.h"
#include "headrace/order/position.h"
#include "headrace/plan/meter.h"

// Watches over the elements that a pipeline drops.
namespace headrace {

constexpr Position kDropWindow = 1000;

// Shares of a window.
struct DropLimits {
  double warn = std::numeric_limits<double>::infinity();
  double raise = std::numeric_limits<double>::infinity();
};

// Notices a filter that drops nearly everything.
class DropCounter {
 public:
  DropCounter(std::string stage, DropLimits limits) : stage_(std::move(stage)), limits_(limits) {}

  // Returns the failure that takes this element's place, if it ends a window past the limit.
  FailurePtr count(bool passed) {
    dropped_ += passed ? 0 : 1;
    return ++seen_ == kDropWindow ? judge() : nullptr;
  }

  // Counts elements that all passed, unless the window has drops to judge.
  bool count_passed(size_t count) {
    if (dropped_ == 0) seen_ = (seen_ + static_cast<Position>(count)) % kDropWindow;
    return dropped_ == 0;
  }

 private:
  FailurePtr judge();

  std::string stage_;
  DropLimits limits_;
  Position seen_ = 0;
  Position dropped_ = 0;
  Nanoseconds last_warning_ = 0;
};

// The failures that skip_errors has dropped. Safe for any number of threads.
class ErrorLedger {
 public:
  ErrorLedger(double max_fraction, MeterPtr meter);

  // Whether the failure may be dropped, in which case it is counted and logged. The answer depends
  // only on the earlier positions of its window, so it is the same when one comes again.
  bool admit(Position position, const FailurePtr& failure);

 private:
  const size_t most_per_window_;
  const MeterPtr meter_;
  std::map<Position, std::set<Position>> windows_;
};

// Whether a failure from a random-access plan counts as a hole.
bool is_forgiven(Position position, const FailurePtr& failure);

}  // namespace headrace
