#pragma once

#include <array>
#include <optional>

#include "headrace/ops/augment/frames.h"

namespace headrace::ops::augment {

// The arguments of torchvision's `affine`: clockwise degrees, and pixels.
struct Motion {
  double angle;
  double shift_x;
  double shift_y;
  double scale;
  double shear_x;
  double shear_y;
  std::optional<std::array<double, 2>> center;
  bool expands;  // The result grows to hold the whole image.
};

// A motion of frames of one size.
class Warp {
 public:
  Warp(const Motion& motion, const Extent& source);

  const Extent& target() const { return target_; }

  // For pixels of any type, of which `fill` is one.
  void nearest(const char* from, char* to, std::string_view fill) const;

  // For uint8, with 2 taps a side (bilinear) or 4 (bicubic).
  void smooth(const char* from, char* to, std::string_view fill, size_t taps,
              Workspace& workspace) const;

 private:
  using Matrix = std::array<int64_t, 6>;

  void expand(const Motion& motion);
  Matrix fixed_point(int fraction_bits) const;

  // Fills what lies outside the source, and leaves the rest of each row to `draw(line, count, to)`.
  template <class Draw>
  void scan(const Matrix& matrix, char* to, std::string_view fill, const Draw& draw) const;

  Extent source_;
  Extent target_;
  std::array<double, 6> inverse_;  // Takes a point of the target to one of the source.
  double reach_ = 0;               // The largest coordinate that it gives.
};

}  // namespace headrace::ops::augment
