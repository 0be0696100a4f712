#pragma once

#include "bindings/python.h"
#include "headrace/formats/stored_element.h"

namespace headrace::python {

// stored::encode() for columns that may hold Python's objects. Dicts with string keys, arrays,
// numbers and strings are stored as the engine's own. A type that is not plain data is a TypeError.
ColumnPtr encode_with_objects(const Column& column, Workspace& workspace);

// stored::decode() for what that has written. It runs no code that the bytes name.
Block decode_with_objects(std::span<const std::string_view> elements, const Owner& owner,
                          Workspace& workspace);

}  // namespace headrace::python
