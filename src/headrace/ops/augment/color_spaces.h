#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

// One pixel's way between colour spaces. There are no branches, so that loops vectorise.
namespace headrace::ops::augment {

using Color = std::array<int, 3>;

[[gnu::always_inline]] inline int saturate(int value) { return std::min(std::max(value, 0), 255); }

// The tiny term vanishes beside any divisor but zero, and so makes 0 / 0 zero without a branch.
[[gnu::always_inline]] inline float ratio(int dividend, int divisor) {
  return static_cast<float>(dividend) / (static_cast<float>(divisor) + 1e-20F);
}

// In floats, since processors divide no vectors of integers. Exact for the ranges used here.
[[gnu::always_inline]] inline int quotient(int dividend, int divisor) {
  return static_cast<int>(ratio(dividend, divisor));
}

[[gnu::always_inline]] inline int pick(bool first, int one, int other) {
  return other ^ ((one ^ other) & -static_cast<int>(first));
}

[[gnu::always_inline]] inline float pick(bool first, float one, float other) {
  return std::bit_cast<float>(pick(first, std::bit_cast<int>(one), std::bit_cast<int>(other)));
}

// ITU-R BT.601.
[[gnu::always_inline]] inline int luma(int r, int g, int b) {
  return (r * 19595 + g * 38470 + b * 7471 + 0x8000) >> 16;
}

// The order of the float operations decides which way exact multiples fall, and gives Pillow's.
[[gnu::always_inline]] inline Color to_hsv(int r, int g, int b) {
  const int high = std::max(std::max(r, g), b);
  const int low = std::min(std::min(r, g), b);
  const int middle = r + g + b - high - low;
  const int primary = pick(r == high, 0, pick(g == high, 2, 4));
  const int side = pick(pick(r == high, b, pick(g == high, r, g)) == low, 1, -1);
  const float sixths =
      static_cast<float>(primary + side) - ratio(side * (high - middle), high - low);
  const float turns = sixths / 6 + static_cast<float>(pick(sixths < 0, 1, 0));
  return {pick(high == low, 0, static_cast<int>(turns * 255)), quotient((high - low) * 255, high),
          high};
}

[[gnu::always_inline]] inline Color from_hsv(int hue, int saturation, int high) {
  const int sector = hue * 1543 >> 16;  // hue * 6 / 255
  const int within = hue * 6 - sector * 255;
  const int fall = pick((sector & 1) != 0, within, 255 - within);
  const int low = quotient(high * (255 - saturation) + 127, 255);
  const int middle = quotient(high * (65025 - saturation * fall) + 32512, 65025);
  const auto channel = [&](int sectors_past) {
    const int away = std::abs(2 * (sectors_past + pick(sectors_past < 0, 6, 0)) - 5);
    return pick(away > 3, high, pick(away == 3, middle, low));
  };
  return {channel(sector), channel(sector - 2), channel(sector - 4)};
}

// JPEG's, with the full range.
[[gnu::always_inline]] inline Color to_ycbcr(int r, int g, int b) {
  constexpr int kMiddle = (128 << 16) + 0x7fff;
  return {luma(r, g, b), (b * 32768 - r * 11059 - g * 21709 + kMiddle) >> 16,
          (r * 32768 - g * 27439 - b * 5329 + kMiddle) >> 16};
}

[[gnu::always_inline]] inline Color from_ycbcr(int y, int cb, int cr) {
  const int base = (y << 16) + 0x8000;
  return {saturate((base + (cr - 128) * 91881) >> 16),
          saturate((base - (cb - 128) * 22554 - (cr - 128) * 46802) >> 16),
          saturate((base + (cb - 128) * 116130) >> 16)};
}

// CIE L*a*b* of sRGB under D65, stored as L * 2.55, a + 128 and b + 128.
class Lab {
 public:
  Lab() {
    for (int i = 0; i < 256; ++i) {
      const double x = i / 255.0;
      linear_[i] =
          static_cast<float>(x <= 0.04045 ? x / 12.92 : std::pow((x + 0.055) / 1.055, 2.4));
    }
    for (int i = 0; i <= kSteps; ++i) {
      const double x = static_cast<double>(i) / kSteps;
      const double encoded = x <= 0.0031308 ? x * 12.92 : 1.055 * std::pow(x, 1 / 2.4) - 0.055;
      encoded_[i] = static_cast<int>(std::lround(255 * encoded));
    }
  }

  [[gnu::always_inline]] Color from_rgb(int red, int green, int blue) const {
    const float r = linear_[red];
    const float g = linear_[green];
    const float b = linear_[blue];
    const float x = compress(0.433953F * r + 0.376219F * g + 0.189828F * b);
    const float y = compress(0.212671F * r + 0.715160F * g + 0.072169F * b);
    const float z = compress(0.017758F * r + 0.109477F * g + 0.872765F * b);
    return {saturate(static_cast<int>(295.8F * y - 40.3F)),
            saturate(static_cast<int>(500 * (x - y) + 128.5F)),
            saturate(static_cast<int>(200 * (y - z) + 128.5F))};
  }

  [[gnu::always_inline]] Color to_rgb(int lightness, int a, int b) const {
    const float middle = (static_cast<float>(lightness) + 40.8F) * (1 / 295.8F);
    const float x = expand(middle + static_cast<float>(a - 128) * 0.002F);
    const float y = expand(middle);
    const float z = expand(middle - static_cast<float>(b - 128) * 0.005F);
    return {encode(3.079933F * x - 1.537150F * y - 0.542782F * z),
            encode(-0.921235F * x + 1.875991F * y + 0.045244F * z),
            encode(0.052891F * x - 0.204043F * y + 1.151152F * z)};
  }

 private:
  static constexpr int kSteps = 8192;

  // The cube root comes from a third of the exponent and one step of Halley's method.
  [[gnu::always_inline]] static float compress(float x) {
    const auto third = static_cast<int>(static_cast<float>(std::bit_cast<int>(x)) * (1 / 3.0F));
    const auto guess = std::bit_cast<float>(third + 0x2a5137a0);
    const float cube = guess * guess * guess + 1e-20F;
    return pick(x > 0.008856F, guess * (cube + 2 * x) / (2 * cube + x), 7.787F * x + 4 / 29.0F);
  }

  [[gnu::always_inline]] static float expand(float x) {
    return pick(x > 6 / 29.0F, x * x * x, (x - 4 / 29.0F) * (1 / 7.787F));
  }

  [[gnu::always_inline]] int encode(float linear) const {
    const int half_steps = static_cast<int>(linear * (2 * kSteps));
    return encoded_[std::min(std::max((half_steps + 1) >> 1, 0), int{kSteps})];
  }

  std::array<float, 256> linear_{};
  std::array<int, kSteps + 1> encoded_{};
};

inline const Lab& lab() {
  static const Lab tables;
  return tables;
}

}  // namespace headrace::ops::augment
