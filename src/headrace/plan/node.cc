#include "headrace/plan/node.h"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

NodePtr complete(Node node, const Stage& stage) {
  node.venue = stage.venue();
  node.user_stages = stage.takes_turns() ? 1 : 0;
  std::vector<OutlinePtr> outlines;
  for (const NodePtr& parent : node.parents) {
    node.venue = std::max(node.venue, parent->venue);
    node.user_stages += parent->user_stages;
    node.members =
        std::max(node.members, parent->members * (node.index ? node.index->members() : 1));
    node.has_native_start |= parent->has_native_start;
    outlines.push_back(parent->outline);
  }
  if (node.index && !node.index->routes_natively()) node.has_native_start = false;
  if (node.venue == Venue::kNative) node.has_native_start = true;
  node.outline = extend_outline(std::move(outlines), stage.listed_meters());
  return std::make_shared<Node>(std::move(node));
}

}  // namespace

NodePtr source_node(SourcePtr source) {
  const Stage& stage = *source;
  Node node;
  node.source = std::move(source);
  return complete(std::move(node), stage);
}

NodePtr index_node(IndexStagePtr stage, std::vector<NodePtr> parents) {
  const Stage& kept = *stage;
  Node node;
  node.index = std::move(stage);
  node.parents = std::move(parents);
  return complete(std::move(node), kept);
}

NodePtr element_node(ElementStagePtr stage, NodePtr parent) {
  const Stage& kept = *stage;
  Node node;
  node.element = std::move(stage);
  node.parents.push_back(std::move(parent));
  return complete(std::move(node), kept);
}

Origin trace_origin(const Node& node, Position position) {
  try {
    if (node.source) return node.source->origin(position);
    if (node.element) return trace_origin(*node.parents[0], position);
    const Routes routes = node.index->route({&position, 1});
    const Routes::Branch& branch = routes.branches.at(0);
    Origin origin = trace_origin(*node.parents[branch.parent], branch.positions.at(0));
    origin.starts_batch |= branch.positions.size() > 1;
    return origin;
  } catch (const Interruption&) {
    throw;
  } catch (const std::exception&) {
    return {};  // The position leads nowhere, which is the very error that is being described.
  }
}

}  // namespace headrace
