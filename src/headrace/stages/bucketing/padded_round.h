#pragma once

#include "headrace/stages/bucketing/buckets.h"

namespace headrace::bucketing {

// The longest first axis among the measured fields of an element. Throws if one has none.
int64_t length_of(const Layout& layout, const Column& elements, size_t row);

// Makes a row for each of `consumers` batches. The first axis of a measured field is padded to
// `boundary`, and any other axis of an array to its longest among all the elements.
ColumnPtr make_round(const Layout& layout, const ColumnPtr& elements, int64_t boundary,
                     size_t consumers, Meter& meter, Workspace& workspace);

}  // namespace headrace::bucketing
