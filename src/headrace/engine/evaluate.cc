#include "headrace/engine/evaluate.h"

#include <utility>

#include "headrace/base/host.h"
#include "headrace/data/missing.h"
#include "headrace/plan/run_stage.h"

namespace headrace {
namespace {

class Evaluator {
 public:
  Evaluator(Workspace& workspace, Prepared* prepared)
      : workspace_(workspace), prepared_(prepared) {}

  Block evaluate(const NodePtr& node, PositionSpan positions) {
    Block block;
    if (prepared_ != nullptr && node->venue == Venue::kNative &&
        prepared_->take(*node, positions.size(), block)) {
      return block;
    }
    if (positions.size() > 1 && interleaves_user_stages(*node))
      return in_portions(node, positions, 1);
    check_stop();
    if (node->source) {
      block = run_source(*node->source, positions, workspace_);
    } else if (node->element) {
      block = run_element_stage(*node->element, evaluate(node->parents[0], positions), positions,
                                workspace_);
    } else if (const Remembers* memory = memory_of(*node)) {
      block = through_cache(*node, *memory, positions);
    } else {
      block = through_index_stage(node, positions);
    }
    set_origins(block, [&](size_t slot) {
      return [node, at = positions[slot]] { return trace_origin(*node, at); };
    });
    return block;
  }

 private:
  static constexpr size_t kMostMembers = 32;

  // Whether a block would put all calls of one user stage before those of another just here.
  static bool interleaves_user_stages(const Node& node) {
    if (node.user_stages < 2) return false;
    return node.parents.size() > 1 || node.parents[0]->user_stages < node.user_stages;
  }

  Block in_portions(const NodePtr& node, PositionSpan positions, size_t stride) {
    BlockBuilder builder;
    for (size_t begin = 0; begin < positions.size(); begin += stride) {
      builder.append(
          evaluate(node, positions.subspan(begin, std::min(stride, positions.size() - begin))));
    }
    return builder.finish();
  }

  Block through_cache(const Node& node, const Remembers& memory, PositionSpan positions) {
    Recall* const early = prepared_ != nullptr ? prepared_->recall_of(node) : nullptr;
    const auto fresh = early != nullptr ? nullptr : memory.recall(positions, workspace_);
    const NodePtr& parent = node.parents[0];
    const auto make = [&](PositionSpan missing) { return evaluate(parent, missing); };
    const auto pass_over = [&](PositionSpan found) {
      if (early != nullptr) prepared_->pass_over(*parent, found);
    };
    Block block =
        (early != nullptr ? *early : *fresh).take(positions.size(), make, pass_over, workspace_);
    node.index->meter().count(block.rows(), block.values ? payload_bytes(*block.values) : 0, 0);
    return block;
  }

  Block through_index_stage(const NodePtr& node, PositionSpan positions) {
    const IndexStage& stage = *node->index;
    Routes routes;
    FailurePtr failure;
    try {
      const MeterTimer timer(stage.meter());
      routes = stage.route(positions);
    } catch (const std::exception&) {
      failure = current_failure(stage.name());
    }
    if (failure)
      return positions.size() > 1 ? in_portions(node, positions, 1)
                                  : Block{nullptr, {{0, failure}}};
    // Batches are finished a few at a time, so the user's objects die while they are in the cache.
    const size_t members = routes.branches.size() == 1 ? routes.branches[0].positions.size() : 0;
    if (node->user_stages > 0 && positions.size() > 1 &&
        members > std::max(positions.size(), kMostMembers)) {
      return in_portions(node, positions,
                         std::max<size_t>(1, kMostMembers * positions.size() / members));
    }
    stage.meter().count(positions.size(), 0, 0);
    std::vector<Block> blocks;
    blocks.reserve(routes.branches.size());
    for (const Routes::Branch& branch : routes.branches) {
      blocks.push_back(evaluate(node->parents[branch.parent], branch.positions));
    }
    Block block = stage.assemble(std::move(blocks), routes, workspace_);
    blame_members(node, block, positions);
    return block;
  }

  // A batch that fails for one element's missing value is traced to that element's record.
  static void blame_members(const NodePtr& node, const Block& batches, PositionSpan positions) {
    for (const auto& [slot, failure] : batches.gaps) {
      if (!failure || failure->origin) continue;
      if (const std::optional<size_t> member = member_at_fault(failure->error)) {
        const Routes routes = node->index->route(positions.subspan(slot, 1));
        failure->origin = [parent = node->parents[0], at = routes.branches[0].positions[*member]] {
          return trace_origin(*parent, at);
        };
      }
    }
  }

  Workspace& workspace_;

  Prepared* const prepared_;
};

}  // namespace

Prepared::Prepared(const NodePtr& plan, PositionSpan positions, Workspace& workspace) {
  prepare(plan, positions, workspace);
}

void Prepared::prepare(const NodePtr& node, PositionSpan positions, Workspace& workspace) {
  if (!node->has_native_start) return;
  if (node->venue == Venue::kNative) {
    supplies_[node.get()].block = evaluate(node, positions, workspace);
  } else if (node->element) {
    prepare(node->parents[0], positions, workspace);
  } else if (const Remembers* memory = memory_of(*node)) {
    const Recall& recall = *(recalls_[node.get()] = memory->recall(positions, workspace));
    if (!recall.missing().empty()) prepare(node->parents[0], recall.missing(), workspace);
  } else {
    Routes routes;
    try {
      routes = node->index->route(positions);
    } catch (const std::exception&) {
      return;  // Evaluation meets the error again, and reads what it needs itself.
    }
    for (const Routes::Branch& branch : routes.branches) {
      prepare(node->parents[branch.parent], branch.positions, workspace);
    }
  }
}

Recall* Prepared::recall_of(const Node& node) {
  const auto found = recalls_.find(&node);
  return found == recalls_.end() ? nullptr : found->second.get();
}

void Prepared::pass_over(const Node& node, PositionSpan positions) {
  if (!node.has_native_start || positions.empty()) return;
  const auto in_parent = [&](PositionSpan some) { pass_over(*node.parents[0], some); };
  if (Block unused; node.venue == Venue::kNative) {
    take(node, positions.size(), unused);
  } else if (node.element) {
    in_parent(positions);
  } else if (Recall* recall = recall_of(node)) {
    recall->skip(positions.size(), in_parent);
  } else {
    // They lead to elements that have been made, so routing them cannot fail.
    const Routes routes = node.index->route(positions);
    for (const Routes::Branch& branch : routes.branches)
      pass_over(*node.parents[branch.parent], branch.positions);
  }
}

bool Prepared::take(const Node& node, size_t count, Block& block) {
  const auto found = supplies_.find(&node);
  if (found == supplies_.end()) return false;
  Supply& supply = found->second;
  block = slice(supply.block, supply.taken, count);
  supply.taken += count;
  if (supply.taken == supply.block.size()) supply = {};
  return true;
}

Block evaluate(const NodePtr& plan, PositionSpan positions, Workspace& workspace,
               Prepared* prepared) {
  return Evaluator(workspace, prepared).evaluate(plan, positions);
}

}  // namespace headrace
