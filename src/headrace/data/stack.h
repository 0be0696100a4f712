#pragma once

#include <functional>
#include <span>

#include "headrace/data/column.h"

namespace headrace {

// The numbers of consecutive rows that make up each batch.
using BatchSizes = std::span<const size_t>;

// Stacks rows that hold the host's objects.
using ForeignStack = std::function<ColumnPtr(const ColumnPtr&, BatchSizes, Workspace&)>;

// Stacks the rows of each batch on a new first axis, leaf by leaf, as Grain does with JAX: keys
// come out sorted, and types are promoted as by NumPy. Rows that already lie back to back are not
// copied. Throws a ValueError if a batch's rows differ in keys or shape.
ColumnPtr stack(const ColumnPtr& column, BatchSizes sizes, Workspace& workspace,
                const ForeignStack& foreign = nullptr);

}  // namespace headrace
