#pragma once

#include <cstddef>

namespace headrace::ops {

// to[i] = from[i] * factor + offset in float32, rounded after each step on every instruction set.
// `from` need not be aligned, and for floats it may be `to`.
void scale_bytes(const char* from, float* to, size_t count, float factor, float offset);
void scale_floats(const char* from, float* to, size_t count, float factor, float offset);

}  // namespace headrace::ops
