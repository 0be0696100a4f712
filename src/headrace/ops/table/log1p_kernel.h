#pragma once

#include <cstddef>

namespace headrace::ops {

// Within one unit in the last place, and with the same bytes on every instruction set, which
// neither libm's nor Highway's own gives.
void log1p_in_place(double* values, size_t count);

}  // namespace headrace::ops
