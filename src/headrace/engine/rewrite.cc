#include "headrace/engine/rewrite.h"

#include <utility>

namespace headrace {

std::vector<ElementStagePtr> rewrite(const std::vector<ElementStagePtr>& chain) {
  std::vector<ElementStagePtr> result;
  for (const ElementStagePtr& stage : chain) {
    if (ElementStagePtr fused = result.empty() ? nullptr : result.back()->fused_with(*stage)) {
      result.back() = std::move(fused);
    } else {
      result.push_back(stage);
    }
  }
  NeededFields needed;
  for (auto stage = result.rbegin(); stage != result.rend(); ++stage) {
    if (ElementStagePtr narrow = (*stage)->narrowed(needed)) *stage = std::move(narrow);
  }
  return result;
}

}  // namespace headrace
