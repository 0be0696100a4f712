#pragma once

#include <unordered_map>

#include "headrace/plan/node.h"
#include "headrace/plan/remembers.h"

namespace headrace {

// The results of a plan's native beginnings for a run of positions, made ahead of the user's code.
// Evaluating those positions, in order and in any portions, uses them up.
class Prepared {
 public:
  Prepared() = default;
  Prepared(const NodePtr& plan, PositionSpan positions, Workspace& workspace);

  // False if nothing was prepared for the node.
  bool take(const Node& node, size_t count, Block& block);

  // What a cache had when the run was prepared, or null.
  Recall* recall_of(const Node& node);

  // Uses up what was prepared for positions that turn out not to be needed.
  void pass_over(const Node& node, PositionSpan positions);

 private:
  struct Supply {
    Block block;
    size_t taken = 0;
  };

  void prepare(const NodePtr& node, PositionSpan positions, Workspace& workspace);

  std::unordered_map<const Node*, Supply> supplies_;
  std::unordered_map<const Node*, std::unique_ptr<Recall>> recalls_;
};

// Computes the slots at `positions` on this thread. Throws nothing but an Interruption, or
// std::bad_alloc. No node may occur twice in a plan that is prepared.
Block evaluate(const NodePtr& plan, PositionSpan positions, Workspace& workspace,
               Prepared* prepared = nullptr);

}  // namespace headrace
