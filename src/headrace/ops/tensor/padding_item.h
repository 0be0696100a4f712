#pragma once

#include <string>

#include "headrace/base/json.h"
#include "headrace/data/convert.h"

namespace headrace::ops {

// One item of `dtype`. An integer type must hold the value exactly.
template <class Number>
std::string number_as_item(Number value, DType dtype, const char* role = "padding value") {
  const DType own = std::is_integral_v<Number> ? DType::kInt64 : DType::kFloat64;
  std::string item(item_size(dtype), '\0');
  converter(own, dtype)(reinterpret_cast<const char*>(&value), item.data(), 1);
  Number back{};
  converter(dtype, own)(item.data(), reinterpret_cast<char*>(&back), 1);
  if (!is_float(dtype) && (back != value || (value < 0 && !is_signed(dtype)))) {
    fail(ErrorKind::kValue, "the ", role, " ", Json(value).describe(), " does not fit in ",
         dtype_name(dtype));
  }
  return item;
}

inline std::string padding_number(const Json& value, DType dtype,
                                  const char* role = "padding value") {
  const auto* integer = std::get_if<int64_t>(&value.value());
  return integer != nullptr ? number_as_item(*integer, dtype, role)
                            : number_as_item(value.as_number(), dtype, role);
}

}  // namespace headrace::ops
