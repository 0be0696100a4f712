#pragma once

#include "headrace/plan/stage.h"

namespace headrace {

// A second base for an element stage that has much to do for each element, and whose every call may
// cost milliseconds besides, as a wait for the host's lock does. It is given large blocks, and on a
// stream it works on several of them at once.
class WorksInBulk {
 public:
  virtual ~WorksInBulk() = default;
};

inline bool works_in_bulk(const ElementStagePtr& stage) {
  return dynamic_cast<const WorksInBulk*>(stage.get()) != nullptr;
}

}  // namespace headrace
