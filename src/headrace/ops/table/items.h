#pragma once

#include <span>

#include "headrace/data/convert.h"
#include "headrace/ops/value_operator.h"

// Columns as flat runs of items.
namespace headrace::ops {

// `values` must come from packed() or packed_as().
template <class T>
std::span<const T> flat_items(const ColumnPtr& values) {
  const ArrayColumn& array = *values->as<ArrayColumn>();
  return {reinterpret_cast<const T*>(array.row(0)), array.shapes.total_items()};
}

inline ColumnPtr packed_as(const ColumnPtr& values, DType dtype, Workspace& workspace) {
  const ArrayColumn& array = expect_array(*values);
  if (array.dtype == dtype) return packed(values, workspace);
  return map_items(array, dtype, workspace, converter(array.dtype, dtype));
}

// Room for a result of `dtype` with an item for each of the input's.
inline ArrayBuilder result_like(const Column& input, DType dtype, Workspace& workspace) {
  const ArrayColumn& array = expect_array(input);
  return {dtype, result_form(array, array.shapes.rank()), array.shapes, workspace};
}

// A flag for each item, from one for each row. Null stays null.
inline const uint8_t* item_presence(const ArrayColumn& array, const uint8_t* present,
                                    std::vector<uint8_t>& room) {
  if (present == nullptr || array.shapes.rank() == 0) return present;
  room.reserve(array.shapes.total_items());
  for (size_t row = 0; row < array.rows; ++row)
    room.resize(room.size() + array.shapes.items(row), present[row]);
  return room.data();
}

// Calls `visitor(T{})` with an unsigned type of an item's size, or with std::string_view.
template <class Visitor>
void visit_item_bits(DType dtype, const Visitor& visitor) {
  switch (item_size(dtype)) {  // NOLINTBEGIN(bugprone-branch-clone): the types differ.
    case 1: return visitor(uint8_t{});
    case 2: return visitor(uint16_t{});
    case 4: return visitor(uint32_t{});
    case 8: return visitor(uint64_t{});
    default: return visitor(std::string_view{});
  }  // NOLINTEND(bugprone-branch-clone)
}

template <class Kernel>
ElementStagePtr construct_value_stage(const Json& arguments) {
  return make_value_stage(Kernel::kName, Fields(arguments), {std::make_shared<Kernel>(arguments)});
}

}  // namespace headrace::ops
