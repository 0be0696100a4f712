#pragma once

#include <span>

#include "headrace/data/column.h"

namespace headrace {

// The given rows as one column, without copying their values. It is mixed only where the rows
// differ in type, rank or keys. There must be at least one row.
ColumnPtr gather(std::span<const RowRange> ranges);

// Whether rows of the two have one type, rank and keys.
bool same_layout(const Column& left, const Column& right);

ColumnPtr slice(const ColumnPtr& column, size_t begin, size_t count);

}  // namespace headrace
