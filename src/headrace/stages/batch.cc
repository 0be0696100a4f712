#include "headrace/stages/batch.h"

#include <algorithm>
#include <utility>

#include "headrace/plan/narrowing.h"
#include "headrace/plan/run_stage.h"

namespace headrace {
namespace {

class Stacker final : public Collator {
 public:
  Stacker(std::string name, ForeignStack foreign)
      : Collator(std::move(name), foreign ? Venue::kHost : Venue::kNative),
        foreign_(std::move(foreign)) {}

  Block collate(const Block& elements, BatchSizes sizes, Workspace& workspace) const override {
    if (elements.gaps.empty()) return {stack(elements.values, sizes, workspace, foreign_), {}};
    // None has no leaves, so a batch of nothing else is None.
    if (elements.rows() == 0 && sizes.size() == 1) return {nullptr, {{0, nullptr}}};
    fail(
        ErrorKind::kValue,
        "Expected all input elements to have the same structure but got None among other elements. "
        "To drop it, call `to_iter_dataset()` before `batch`.");
  }

 private:
  const ForeignStack foreign_;
};

class Batch : public IndexStage {
 public:
  Batch(Position parent_length, Position batch_size, Position batches, CollatorPtr collator)
      : IndexStage(collator->name(), collator->venue()),
        parent_length_(parent_length),
        batch_size_(batch_size),
        batches_(batches),
        collator_(std::move(collator)) {}

  // The layout is each batch's size.
  Routes route(PositionSpan positions) const override {
    Routes routes;
    Positions& members = routes.branches.emplace_back().positions;
    for (const Position position : positions) {
      const auto [epoch, offset] = split_epoch(position, batches_);
      const Position first = join_epoch(offset, batch_size_, 0);
      const Position size = std::min(batch_size_, parent_length_ - first);
      if (size <= 0) fail(ErrorKind::kValue, "Cannot batch 0 values.");
      const Position last = join_epoch(epoch, parent_length_, first + size - 1);
      members.resize(members.size() + size);
      std::generate(members.end() - size, members.end(),
                    [last, left = size]() mutable { return last - --left; });
      routes.layout.push_back(size);
    }
    return routes;
  }

  Block assemble(std::vector<Block> blocks, const Routes& routes,
                 Workspace& workspace) const override {
    return run_collator(*collator_, blocks[0], routes.layout, workspace);
  }

  double members() const override { return static_cast<double>(batch_size_); }
  bool routes_natively() const override { return true; }
  std::vector<MeterPtr> listed_meters() const override { return collator_->listed_meters(); }

 private:
  const Position parent_length_;
  const Position batch_size_;
  const Position batches_;
  const CollatorPtr collator_;
};

// Stacking takes each field apart from the others.
class StackedBatch final : public Batch, public PassesElements {
 public:
  using Batch::Batch;
};

}  // namespace

CollatorPtr make_stacker(std::string name, ForeignStack foreign) {
  return std::make_shared<Stacker>(std::move(name), std::move(foreign));
}

IndexStagePtr make_batch(Position parent_length, Position batch_size, Position batches,
                         CollatorPtr collator) {
  if (dynamic_cast<const Stacker*>(collator.get()) != nullptr)
    return std::make_shared<StackedBatch>(parent_length, batch_size, batches, std::move(collator));
  return std::make_shared<Batch>(parent_length, batch_size, batches, std::move(collator));
}

}  // namespace headrace
