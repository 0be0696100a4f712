#include "headrace/data/dtype.h"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

constexpr std::array<std::string_view, kDTypeCount> kNames = {
    "bool",   "int8",    "int16",    "int32",   "int64",   "uint8", "uint16", "uint32",
    "uint64", "float16", "bfloat16", "float32", "float64", "bytes", "str"};

DType float_of_size(size_t bytes) {
  if (bytes <= 2) return DType::kFloat16;
  return bytes == 4 ? DType::kFloat32 : DType::kFloat64;
}

}  // namespace

std::string_view dtype_name(DType dtype) { return kNames[static_cast<size_t>(dtype)]; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) fail(ErrorKind::kType, "the dtype ", quote(name), " is not supported");
  return static_cast<DType>(found - kNames.begin());
}

DType promote(DType left, DType right) {
  if (left > right) std::swap(left, right);  // Now in the order bool, signed, unsigned, float.
  if (left == right || left == DType::kBool) return right;
  if (is_float(left)) return std::max(right, DType::kFloat32);
  // A signed or floating type holds an integer of another kind if it is twice as wide.
  const size_t left_size = item_size(left);
  const size_t right_size = item_size(right);
  if (is_float(right)) return right_size > left_size ? right : float_of_size(2 * left_size);
  if (is_signed(left) == is_signed(right)) return right;
  if (left_size > right_size) return left;
  if (right == DType::kUInt64) return DType::kFloat64;
  return parse_dtype(concat("int", 16 * right_size));
}

}  // namespace headrace
