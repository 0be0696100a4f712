#pragma once

#include <cstdint>

#include "headrace/ops/augment/frames.h"

// Weighted sums of pixels, the same on every instruction set. `from` and `to` never overlap.
namespace headrace::ops::augment {

// Pillow's ImageEnhance.Sharpness.
void sharpen(const uint8_t* from, uint8_t* to, const Extent& extent, float factor);

// The kernel reaches `across` and `down` pixels from its middle. The border is a mirror.
void blur(const uint8_t* from, uint8_t* to, const Extent& extent, double sigma, size_t across,
          size_t down);

// Points on a line, in pixels times 2^32.
struct Line {
  int64_t x;
  int64_t y;
  int64_t step_x;
  int64_t step_y;
};

// Writes `count` pixels, each from the square of `taps` (2 or 4) pixels a side whose first is at
// the whole part of a point of `line`. May read 3 bytes past such a square.
void interpolate(const uint8_t* from, const Extent& extent, size_t taps, Line line, size_t count,
                 uint8_t* to);

// to = one * weight + other * (1 - weight), for uint8 and floats at any alignment.
void mix(DType dtype, const char* one, const char* other, char* to, size_t count, double weight);

}  // namespace headrace::ops::augment
