#pragma once

#include <algorithm>
#include <cstdint>

#include "headrace/ops/augment/frames.h"

// Changes of colour, with Pillow's bytes where Pillow has them. All are the same on every
// instruction set. `from` and `to` are frames of uint8 that do not overlap.
namespace headrace::ops::augment {

// The amount is a factor unless it says otherwise.
enum class ColorChange : uint8_t {
  kBrightness,
  kContrast,
  kSaturation,
  kHue,        // A share of the full circle.
  kPosterize,  // The bits to keep.
  kSolarize,   // The lowest value to invert.
  kAutocontrast,
  kEqualize,
  // These need three channels or four.
  kToHsv,
  kFromHsv,
  kToLab,
  kFromLab,
  kToYCbCr,
  kFromYCbCr,
};

// Leaves a fourth channel of `to` undefined.
void change_color(ColorChange change, double amount, const uint8_t* from, uint8_t* to,
                  const Extent& extent);

// Writes each pixel's luma once or three times.
void make_gray(const uint8_t* from, uint8_t* to, const Extent& extent, size_t copies);

// `base` at a factor of 0, and `value` at 1.
inline uint8_t blend(int base, int value, float factor) {
  const float blended = static_cast<float>(base) + factor * static_cast<float>(value - base);
  return static_cast<uint8_t>(std::min(std::max(static_cast<int>(blended), 0), 255));
}

}  // namespace headrace::ops::augment
