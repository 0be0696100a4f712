#include "headrace/ops/table/table_kernels.h"

#include <cstdint>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/ops/table/table_kernels.cc"
#include <hwy/foreach_target.h>
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::ops::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// With 1 + x = 2^k * (1 + f) and s = f / (2 + f), the logarithm is k log 2 + 2 atanh(s).
template <class Doubles>
HWY_INLINE void log1p_of_lanes(Doubles d, double* values) {
  constexpr uint64_t kOneBits = 0x3ff0000000000000;
  constexpr uint64_t kRootHalfBits = 0x3fe6a09e667f3bcd;
  constexpr uint64_t kTwoTo52Bits = 0x4330000000000000;
  constexpr double kLog2High = 0x1.62e42feep-1;  // Short, so that k times it is exact.
  constexpr double kLog2Low = 0x1.a39ef35793c76p-33;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const hn::RebindToUnsigned<Doubles> bits;
  const auto x = hn::LoadU(d, values);
  const auto one = hn::Set(d, 1.0);
  const auto sum = hn::Add(x, one);
  const auto lost = hn::Div(hn::Sub(x, hn::Sub(sum, one)), sum);

  // The offset puts 1 + f between the roots of a half and of two.
  const auto moved = hn::Add(hn::BitCast(bits, sum), hn::Set(bits, kOneBits - kRootHalfBits));
  const auto exponent = hn::Or(hn::ShiftRight<52>(moved), hn::Set(bits, kTwoTo52Bits));
  const auto k = hn::Sub(hn::BitCast(d, exponent), hn::Set(d, 0x1p52 + 1023));
  const auto fraction = hn::And(moved, hn::Set(bits, (uint64_t{1} << 52) - 1));
  const auto f = hn::Sub(hn::BitCast(d, hn::Add(fraction, hn::Set(bits, kRootHalfBits))), one);

  const auto s = hn::Div(f, hn::Add(f, hn::Set(d, 2.0)));
  const auto square = hn::Mul(s, s);
  const auto fourth = hn::Mul(square, square);
  auto odd = hn::Set(d, 2.0 / 19);  // Two series, which the processor works on side by side.
  auto even = hn::Set(d, 2.0 / 21);
  for (const double divisor : {15.0, 11.0, 7.0, 3.0}) {
    odd = hn::Add(hn::Mul(odd, fourth), hn::Set(d, 2 / divisor));
    even = hn::Add(hn::Mul(even, fourth), hn::Set(d, 2 / (divisor + 2)));
  }
  const auto series = hn::Add(hn::Mul(odd, square), hn::Mul(even, fourth));
  const auto half_square = hn::Mul(hn::Mul(f, f), hn::Set(d, 0.5));
  const auto small = hn::Add(hn::Mul(s, hn::Add(half_square, series)),
                             hn::Add(hn::Mul(k, hn::Set(d, kLog2Low)), lost));
  auto result = hn::Add(hn::Add(hn::Sub(small, half_square), f), hn::Mul(k, hn::Set(d, kLog2High)));

  const auto zero = hn::Zero(d);
  result = hn::IfThenElse(hn::Eq(sum, zero), hn::Set(d, -kInfinity), result);
  result = hn::IfThenElse(hn::Lt(sum, zero), hn::Set(d, std::numeric_limits<double>::quiet_NaN()),
                          result);
  // Zero of either sign, infinity and NaN are their own results.
  const auto is_ordinary = hn::AndNot(hn::Eq(x, zero), hn::Lt(x, hn::Set(d, kInfinity)));
  hn::StoreU(hn::IfThenElse(is_ordinary, result, x), d, values);
}

void log1p_kernel(double* values, size_t count) {
  const hn::ScalableTag<double> doubles;
  size_t i = 0;
  for (; i + hn::Lanes(doubles) <= count; i += hn::Lanes(doubles))
    log1p_of_lanes(doubles, values + i);
  for (; i < count; ++i) log1p_of_lanes(hn::CappedTag<double, 1>(), values + i);
}

constexpr uint64_t each_byte(uint8_t byte) { return byte * uint64_t{0x0101010101010101}; }

// Sets the top bit of each byte that lies in the range, if all are ASCII.
HWY_INLINE uint64_t bytes_within(uint64_t bytes, char low, char high) {
  return (bytes + each_byte(0x80 - low)) & ~(bytes + each_byte(0x7f - high));
}

// The compiler vectorises this for each instruction set.
uint64_t eight_digits_kernel(uint64_t* words, size_t count) {
  uint64_t all_bits = 0;
  uint64_t valid = each_byte(0x80);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t bytes = words[i];
    const uint64_t letters = bytes_within(bytes | each_byte(0x20), 'a', 'f') & each_byte(0x80);
    valid &= (letters | bytes_within(bytes, '0', '9')) & ~bytes;
    uint64_t digits = (bytes & each_byte(0x0f)) + (letters >> 7 | letters >> 4);
    digits = (digits << 4 | digits >> 8) & 0x00ff00ff00ff00ff;
    digits = (digits << 8 | digits >> 16) & 0x0000ffff0000ffff;
    all_bits |= words[i] = (digits << 16 | digits >> 32) & 0xffffffff;
  }
  return valid == each_byte(0x80) ? all_bits : UINT64_MAX;
}

}  // namespace headrace::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::ops {

HWY_EXPORT(log1p_kernel);
HWY_EXPORT(eight_digits_kernel);

uint64_t parse_eight_digits(uint64_t* words, size_t count) {
  return HWY_DYNAMIC_DISPATCH(eight_digits_kernel)(words, count);
}

void log1p_in_place(double* values, size_t count) {
  HWY_DYNAMIC_DISPATCH(log1p_kernel)(values, count);
}

}  // namespace headrace::ops
#endif
