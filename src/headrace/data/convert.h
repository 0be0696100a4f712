#pragma once

#include "headrace/data/dtype.h"

namespace headrace {

// Converts `count` numbers; neither side need be aligned.
using Converter = void (*)(const char* from, char* to, size_t count);

// Converts as NumPy's astype does. Where NumPy leaves the result open, a float beyond an integer
// type's range becomes the nearest integer in it, and NaN becomes zero.
Converter converter(DType from, DType to);

}  // namespace headrace
