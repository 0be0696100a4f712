#pragma once

#include <algorithm>
#include <cmath>

#include "headrace/engine/task_sizer.h"
#include "headrace/plan/bulk.h"
#include "headrace/plan/node.h"

namespace headrace {

// What the sizes of a plan's tasks depend on, beyond what can be measured.
class PlanTraits {
 public:
  PlanTraits(const Node& plan, bool allows_bulk)
      : is_bulk_(allows_bulk && starts_in_bulk(plan)),
        spread_(std::lround(std::clamp<double>(1 / fewest_members(plan), 1, kMostSparseSlots))) {}

  // Whether each element has many positions, as after a native flat map, so that holes are the
  // rule.
  bool is_sparse() const { return spread_ > 1; }

  size_t positions_of(size_t elements) const {
    return std::min(elements, SIZE_MAX / spread_) * spread_;
  }

  TaskSize choose(const TaskSizer& sizer, TaskSizer::Bounds bounds) const {
    if (is_bulk_) bounds = TaskSizer::bulk(bounds.unit, bounds.bytes);
    if (is_sparse()) bounds.block_slots = kMostSparseSlots;
    const TaskSize size = sizer.choose(bounds);
    // An element whose positions lie in several blocks is made for each of them.
    const size_t block = (size.block_slots + spread_ - 1) / spread_ * spread_;
    const size_t slots = is_bulk_ ? block : std::max(block, size.slots / block * block);
    return {block, slots, slots < size.slots ? size.bytes / size.slots * slots : size.bytes};
  }

 private:
  static constexpr size_t kMostSparseSlots = size_t{1} << 15;

  static bool starts_in_bulk(const Node& node) {
    if (node.venue == Venue::kNative && works_in_bulk(node.element)) return true;
    return node.has_native_start &&
           std::ranges::any_of(node.parents, [](const NodePtr& up) { return starts_in_bulk(*up); });
  }

  static double fewest_members(const Node& node) {
    double fewest = node.parents.empty() ? 1 : node.members;
    for (const NodePtr& parent : node.parents) fewest = std::min(fewest, fewest_members(*parent));
    return fewest * (node.index ? node.index->members() : 1);
  }

  const bool is_bulk_;
  const size_t spread_;
};

}  // namespace headrace
