#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace headrace {

// IEEE half precision.
struct Float16 {
  uint16_t bits;

  // Rounds to the nearest, ties to even.
  static Float16 from(double value) {
    const auto wide = std::bit_cast<uint64_t>(value);
    const uint64_t sign = (wide >> 48) & 0x8000;
    const uint64_t magnitude = wide & ~(uint64_t{1} << 63);
    const int exponent = static_cast<int>(magnitude >> 52) - 1023;
    uint64_t narrow = 0;
    if (exponent > 15) {
      narrow = magnitude > 0x7ff0000000000000 ? 0x7e00 : 0x7c00;
    } else if (exponent >= -25) {
      const uint64_t mantissa = (magnitude & 0xfffffffffffff) | uint64_t{1} << 52;
      const int shift = 42 + std::max(0, -14 - exponent);
      const uint64_t odd = (mantissa >> shift) & 1;
      const uint64_t rounded = (mantissa + (uint64_t{1} << (shift - 1)) - 1 + odd) >> shift;
      // The leading bit, and any carry, add to the exponent.
      narrow = (static_cast<uint64_t>(std::max(0, exponent + 14)) << 10) + rounded;
    }
    return {static_cast<uint16_t>(sign | narrow)};
  }

  float widen() const {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t wide = (magnitude << 13) + (112U << 23);
    if (magnitude >= 0x7c00) wide |= 0x7f800000;
    if (magnitude < 0x400) wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(sign | wide);
  }
};

// The upper half of a float.
struct BFloat16 {
  uint16_t bits;

  // Rounds to the nearest, ties to even.
  static BFloat16 from(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    if ((wide & 0x7fffffff) > 0x7f800000) return {static_cast<uint16_t>(wide >> 16 | 0x40)};
    return {static_cast<uint16_t>((wide + 0x7fff + ((wide >> 16) & 1)) >> 16)};
  }

  float widen() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace headrace
