#include "headrace/plan/narrowing.h"

#include <utility>

namespace headrace {
namespace {

// Null if no stage changes.
NodePtr narrowed_node(const Node& node, NeededFields needed) {
  ElementStagePtr element = node.element ? node.element->narrowed(needed) : nullptr;
  if (!needed) return element ? element_node(std::move(element), node.parents[0]) : nullptr;
  if (node.source) {
    const auto* source = dynamic_cast<const NarrowsFields*>(node.source.get());
    SourcePtr narrow = source != nullptr ? source->narrowed(*needed) : nullptr;
    return narrow ? source_node(std::move(narrow)) : nullptr;
  }
  if (node.index && dynamic_cast<const PassesElements*>(node.index.get()) == nullptr)
    return nullptr;
  std::vector<NodePtr> parents = node.parents;
  for (NodePtr& parent : parents) {
    if (NodePtr narrow = narrowed_node(*parent, needed)) parent = std::move(narrow);
  }
  if (!element && parents == node.parents) return nullptr;
  if (node.index) return index_node(node.index, std::move(parents));
  return element_node(element ? element : node.element, std::move(parents[0]));
}

}  // namespace

NodePtr with_narrow_sources(const NodePtr& plan, NeededFields needed) {
  const NodePtr narrow = narrowed_node(*plan, std::move(needed));
  return narrow ? narrow : plan;
}

NeededFields needed_by(const std::vector<ElementStagePtr>& chain, NeededFields needed) {
  for (auto stage = chain.rbegin(); stage != chain.rend(); ++stage) {
    // What a narrower stage would need says nothing about the one that runs.
    if ((*stage)->narrowed(needed)) needed.reset();
  }
  return needed;
}

}  // namespace headrace
