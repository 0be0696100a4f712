#include "headrace/plan/meter.h"

#include "headrace/base/fork.h"

namespace headrace {

void Meter::tally(std::string_view quantity, std::string_view subject, uint64_t amount) {
  const std::scoped_lock lock(leaf_mutex(this));
  // Stages report in the same order each time, so the search begins after the last find.
  for (size_t tried = 0; tried < tallies_.size(); ++tried) {
    last_tally_ = (last_tally_ + 1) % tallies_.size();
    Tally& known = tallies_[last_tally_];
    if (known.quantity == quantity && known.subject == subject) {
      known.amount += amount;
      return;
    }
  }
  last_tally_ = tallies_.size();
  tallies_.push_back({std::string(quantity), std::string(subject), amount});
}

std::vector<Tally> Meter::tallies() const {
  const std::scoped_lock lock(leaf_mutex(this));
  return tallies_;
}

OutlinePtr extend_outline(std::vector<OutlinePtr> parents, const std::vector<MeterPtr>& meters) {
  for (const MeterPtr& meter : meters) {
    parents = {std::make_shared<Outline>(Outline{meter, std::move(parents)})};
  }
  return parents.at(0);
}

}  // namespace headrace
