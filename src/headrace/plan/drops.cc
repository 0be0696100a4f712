#include "headrace/plan/drops.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/plan/notice.h"

namespace headrace {

FailurePtr DropCounter::judge() {
  constexpr Nanoseconds kQuietTime = 60'000 * kMillisecond;
  const Position dropped = std::exchange(dropped_, 0);
  seen_ = 0;
  const double share = static_cast<double>(dropped) / kDropWindow;
  if (share < std::min(limits_.warn, limits_.raise)) return nullptr;
  const std::string text =
      concat("Transformation ", stage_, " skipped ", dropped / 10, ".", dropped % 10,
             "0 % of the last seen ", kDropWindow,
             " elements. If that is intended, set this to None: DatasetOptions.");
  if (share >= limits_.raise) {
    const Error error(ErrorKind::kValue, text + "filter_raise_threshold_ratio");
    auto failure = std::make_shared<Failure>(Failure{std::make_exception_ptr(error), stage_});
    failure->is_skippable = false;
    return failure;
  }
  if (last_warning_ == 0 || wall_time() - last_warning_ > kQuietTime) {
    last_warning_ = wall_time();
    post_notice({text + "filter_warn_threshold_ratio", nullptr});
  }
  return nullptr;
}

ErrorLedger::ErrorLedger(double max_fraction, MeterPtr meter)
    : most_per_window_(static_cast<size_t>(max_fraction * kDropWindow + 1e-9)),
      meter_(std::move(meter)) {}

bool ErrorLedger::admit(Position position, const FailurePtr& failure) {
  constexpr size_t kMostWindows = 1024;
  if (!failure->is_skippable || failure->ends_stream) return false;
  size_t earlier = 0;
  {
    const std::lock_guard lock(leaf_mutex(this));
    if (windows_.size() > kMostWindows) windows_.erase(windows_.begin());
    std::set<Position>& failed = windows_[position / kDropWindow];
    const auto place = failed.insert(position).first;
    earlier = std::distance(failed.begin(), place);
  }
  if (earlier >= most_per_window_) {
    failure->remark =
        concat("skip_errors has reached its max_fraction: ", most_per_window_, " of ", kDropWindow);
    return false;
  }
  meter_->count(0, 0, 1);
  post_notice({"skip_errors dropped an element", failure});
  return true;
}

bool is_forgiven(Position position, const FailurePtr& failure) {
  return std::ranges::any_of(failure->ledgers,
                             [&](const auto& ledger) { return ledger->admit(position, failure); });
}

}  // namespace headrace
