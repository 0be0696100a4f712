#include "headrace/engine/reserve.h"

#include <algorithm>
#include <utility>

namespace headrace {

void Reserve::watch_from(Nanoseconds now) {
  since_ = now;
  used_ = 0;
  lowest_spare_ = SIZE_MAX;
}

void Reserve::fell_short(Nanoseconds now, size_t wanted) {
  size_ = std::max(size_, wanted);
  if (std::exchange(has_just_sunk_, false)) patience_ = std::min(kMostPatience, 4 * patience_);
  watch_from(now);
}

void Reserve::sufficed(Nanoseconds now, size_t used, size_t spare, size_t least) {
  if (since_ < 0) watch_from(now);
  if (stock_ > 0) {
    stock_ -= std::min(stock_, used);
    return;
  }
  used_ += used;
  lowest_spare_ = std::min(lowest_spare_, spare);
  // Only when all of it has been replaced has it surely seen a whole burst.
  if (now - since_ < patience_ || used_ < size_) return;
  if (has_just_sunk_) patience_ = std::max(kLeastPatience, patience_ / 2);
  const size_t cut = std::min(lowest_spare_ - lowest_spare_ / 2, size_ - std::min(size_, least));
  if (cut > 0) stock_ = std::exchange(size_, size_ - cut);
  has_just_sunk_ = cut > 0;
  watch_from(now);
}

}  // namespace headrace
