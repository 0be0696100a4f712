#pragma once

#include <functional>
#include <span>

#include "headrace/data/column.h"

namespace headrace {

// The numbers of consecutive rows that make up each batch.
using BatchSizes = std::span<const size_t>;

// Stacks rows that hold the host's objects.
using ForeignStack = std::function<ColumnPtr(const ColumnPtr&, BatchSizes, Workspace&)>;

// Some rows of a batch lack a value that others have.
class MissingInBatch : public Error {
 public:
  MissingInBatch(size_t member, std::string field);

  // Which of the batch's rows is the first to lack it.
  size_t member() const { return member_; }
  // The keys that lead to it, quoted.
  const std::string& field() const { return field_; }

 private:
  size_t member_;
  std::string field_;
};

// Stacks the rows of each batch on a new first axis, leaf by leaf, as Grain does with JAX: keys
// come out sorted, and types are promoted as by NumPy. Rows that already lie back to back are not
// copied. Throws a ValueError if a batch's rows differ in keys or shape. A value that is missing
// in all of them is None.
ColumnPtr stack(const ColumnPtr& column, BatchSizes sizes, Workspace& workspace,
                const ForeignStack& foreign = nullptr);

}  // namespace headrace
