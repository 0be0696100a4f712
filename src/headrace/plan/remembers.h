#pragma once

#include <memory>

#include "headrace/plan/node.h"

namespace headrace {

// What a cache had of a run of positions at one moment. The run is used up in order, in any
// portions. Each of the missing positions goes to one of the two functions, in order.
class Recall {
 public:
  using Make = FunctionRef<Block(PositionSpan)>;
  using PassOver = FunctionRef<void(PositionSpan)>;

  virtual ~Recall() = default;

  virtual PositionSpan missing() const = 0;
  virtual Block take(size_t count, Make make, PassOver pass_over, Workspace& workspace) = 0;
  virtual void skip(size_t count, PassOver pass_over) = 0;
};

// A second base for an index stage that routes each position to the same of its one parent, but
// may have the element already. Both methods are native.
class Remembers {
 public:
  virtual ~Remembers() = default;

  virtual std::unique_ptr<Recall> recall(PositionSpan positions, Workspace& workspace) const = 0;

  // Those that the parent will probably be asked for.
  virtual Positions lacking(PositionSpan positions) const = 0;
};

inline const Remembers* memory_of(const Node& node) {
  return dynamic_cast<const Remembers*>(node.index.get());
}

}  // namespace headrace
