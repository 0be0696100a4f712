#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "headrace/data/block.h"
#include "headrace/data/stack.h"
#include "headrace/order/position.h"
#include "headrace/plan/meter.h"

// The stages of a random-access plan. They hold no state that affects their results, and any number
// of threads may call them at once.
//
// A stage that cannot make one of its elements simply throws. The engine then calls it again for
// each element alone, so the error takes only the slots that deserve it, at any block size. A stage
// whose work must not be repeated returns the failures as gaps instead.
namespace headrace {

class Stage {
 public:
  virtual ~Stage() = default;

  const std::string& name() const { return meter_->name; }
  Venue venue() const { return meter_->venue; }
  Meter& meter() const { return *meter_; }

  // Whether it must finish with one element before an earlier such stage begins the next, as the
  // user's code may count on: it may well return the same buffer again.
  virtual bool takes_turns() const { return venue() == Venue::kUser; }

  // What explain() and the statistics list for this stage, first to last.
  virtual std::vector<MeterPtr> listed_meters() const { return {meter_}; }

 protected:
  explicit Stage(std::string name, Venue venue = Venue::kNative)
      : meter_(std::make_shared<Meter>(std::move(name), venue)) {}

 private:
  MeterPtr meter_;
};

// Makes elements from positions, which may lie in any epoch.
class Source : public Stage {
 public:
  virtual Block read(PositionSpan positions, Workspace& workspace) const = 0;
  virtual Origin origin(Position position) const = 0;

 protected:
  using Stage::Stage;
};

// The positions that an index stage needs of its parents.
struct Routes {
  struct Branch {
    size_t parent;
    Positions positions;
  };

  std::vector<Branch> branches;  // At most one for each parent.
  std::vector<size_t> layout;    // The stage's own note to assemble().
};

// Maps its positions to those of its parents. Routing two runs of positions one after the other
// must ask each parent for the same as routing them together.
class IndexStage : public Stage {
 public:
  virtual Routes route(PositionSpan positions) const = 0;

  // Puts the branches' blocks together into one slot for each position.
  virtual Block assemble(std::vector<Block> blocks, const Routes& /*routes*/,
                         Workspace& /*workspace*/) const {
    return std::move(blocks.at(0));
  }

  // About how many of its parents' elements go into one of its own.
  virtual double members() const { return 1; }

  // Whether route() is native, even if assemble() is not.
  virtual bool routes_natively() const { return venue() == Venue::kNative; }

 protected:
  using Stage::Stage;
};

// The keys of a dict that later stages use; without a value, all of them.
using NeededFields = std::optional<std::set<std::string>>;

class ElementStage;
using ElementStagePtr = std::shared_ptr<const ElementStage>;

// Makes one slot from each row, and never writes to its input.
class ElementStage : public Stage {
 public:
  // `positions` has one entry for each row, and is all that randomness may depend on.
  virtual Block apply(const ColumnPtr& input, PositionSpan positions,
                      Workspace& workspace) const = 0;

  // One stage that gives the same bytes as this one followed by `next`, or null.
  virtual ElementStagePtr fused_with(const ElementStage& /*next*/) const { return nullptr; }

  // Turns the fields needed of the output into those needed of the input. Returns a stage that
  // leaves out work on the others, or null.
  virtual ElementStagePtr narrowed(NeededFields& needed) const {
    needed.reset();
    return nullptr;
  }

 protected:
  using Stage::Stage;
};

// Makes a batch from each group of slots, for both kinds of dataset.
class Collator : public Stage {
 public:
  // `elements` may have holes, but no failures.
  virtual Block collate(const Block& elements, BatchSizes sizes, Workspace& workspace) const = 0;

 protected:
  using Stage::Stage;
};

using SourcePtr = std::shared_ptr<const Source>;
using IndexStagePtr = std::shared_ptr<const IndexStage>;
using CollatorPtr = std::shared_ptr<const Collator>;

}  // namespace headrace
