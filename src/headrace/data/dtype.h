#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "headrace/base/error.h"
#include "headrace/data/half.h"

namespace headrace {

// The type of an array's items. An item of kBytes or kStr (UTF-8) is a std::string_view.
enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kBytes,
  kStr,
};

constexpr size_t kDTypeCount = static_cast<size_t>(DType::kStr) + 1;

constexpr bool is_string(DType dtype) { return dtype >= DType::kBytes; }
constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16 && !is_string(dtype); }
constexpr bool is_signed(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kInt64; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUInt64; }

constexpr size_t item_size(DType dtype) {
  constexpr uint8_t kView = sizeof(std::string_view);
  constexpr std::array<uint8_t, kDTypeCount> kSizes = {1, 1, 2, 4, 8, 1,     2,    4,
                                                       8, 2, 2, 4, 8, kView, kView};
  return kSizes[static_cast<size_t>(dtype)];
}

// NumPy's names, and "bytes" and "str".
std::string_view dtype_name(DType dtype);
DType parse_dtype(std::string_view name);

// The type that NumPy gives a mixture of two numeric types.
DType promote(DType left, DType right);

// NumPy's bool: a byte in which any value but zero is true.
struct Flag {
  uint8_t byte;
};

// Calls `visitor(T{})` with the C++ type of a numeric dtype.
template <class Visitor>
void visit_numeric(DType dtype, const Visitor& visitor) {
  switch (dtype) {  // NOLINTBEGIN(bugprone-branch-clone): the types differ.
    case DType::kBool: return visitor(Flag{});
    case DType::kInt8: return visitor(int8_t{});
    case DType::kInt16: return visitor(int16_t{});
    case DType::kInt32: return visitor(int32_t{});
    case DType::kInt64: return visitor(int64_t{});
    case DType::kUInt8: return visitor(uint8_t{});
    case DType::kUInt16: return visitor(uint16_t{});
    case DType::kUInt32: return visitor(uint32_t{});
    case DType::kUInt64: return visitor(uint64_t{});
    case DType::kFloat16: return visitor(Float16{});
    case DType::kBFloat16: return visitor(BFloat16{});
    case DType::kFloat32: return visitor(float{});
    case DType::kFloat64: return visitor(double{});
    default: fail(ErrorKind::kType, "expected numbers, not ", dtype_name(dtype));
  }  // NOLINTEND(bugprone-branch-clone)
}

}  // namespace headrace
