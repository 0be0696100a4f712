#pragma once

#include <memory>
#include <vector>

#include "headrace/plan/stage.h"

namespace headrace {

struct Node;
using NodePtr = std::shared_ptr<const Node>;

// A random-access plan: a pure function from position to element. Exactly one stage is set.
struct Node {
  SourcePtr source;
  IndexStagePtr index;
  ElementStagePtr element;
  std::vector<NodePtr> parents;

  // Of this node and all before it.
  Venue venue = Venue::kNative;
  size_t user_stages = 0;  // Those that take turns.
  double members = 1;      // About how many of the sources' elements go into one slot.
  OutlinePtr outline;

  // Whether some of it can run before its stages that are not native.
  bool has_native_start = false;
};

NodePtr source_node(SourcePtr source);
NodePtr index_node(IndexStagePtr stage, std::vector<NodePtr> parents);
NodePtr element_node(ElementStagePtr stage, NodePtr parent);

// Follows a position back to its source.
Origin trace_origin(const Node& node, Position position);

}  // namespace headrace
