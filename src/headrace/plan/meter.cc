#include "headrace/plan/meter.h"

namespace headrace {

OutlinePtr extend_outline(std::vector<OutlinePtr> parents, const std::vector<MeterPtr>& meters) {
  for (const MeterPtr& meter : meters) {
    parents = {std::make_shared<Outline>(Outline{meter, std::move(parents)})};
  }
  return parents.at(0);
}

}  // namespace headrace
