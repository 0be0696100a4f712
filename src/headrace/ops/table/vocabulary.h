#pragma once

#include "headrace/ops/value_operator.h"

namespace headrace::ops {

// Looks values up in the entries that the accumulator "Vocabulary" has made, which need not be
// trusted. `arrays` is one dict, with either of:
//   "integers"                   int64 or uint64
//   "bytes" or "text", "ends"    uint8, and the int64 offset after each string in them
ValueKernelPtr make_vocabulary_kernel(const Column& arrays, Workspace& workspace);

}  // namespace headrace::ops
