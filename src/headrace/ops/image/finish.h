#pragma once

#include <array>
#include <vector>

#include "headrace/base/json.h"
#include "headrace/ops/image/render.h"

namespace headrace::image {

// (value * scale - mean) / std for each channel, worked out in doubles.
class Normalization {
 public:
  // mean, std: lists; scale, dtype, layout.
  explicit Normalization(const Json& arguments);

  DType dtype() const { return dtype_; }
  bool is_planar() const { return is_planar_; }

  // Throws unless it has values for that many channels.
  void check(size_t channels) const;

  // Writes `count` values of one channel in the result's type; it spoils `values`.
  void apply(double* values, size_t count, size_t channel, uint8_t* to) const;

  // The results for the 256 bytes.
  const uint8_t* table(size_t channel) const;

 private:
  std::vector<double> means_;
  std::vector<double> deviations_;
  double scale_;
  DType dtype_;
  bool is_planar_;
  std::vector<uint8_t> tables_;
};

// Puts the rows of a pass where they belong: flipped and, if there is a normalization, normalised.
class RowWriter {
 public:
  RowWriter(const Pass& pass, PixelType type, const Normalization* normalization, void* image);

  void operator()(int64_t y, const uint8_t* row);

 private:
  void copy(const uint8_t* row, uint8_t* to) const;
  void look_up(const uint8_t* row, uint8_t* to) const;
  void compute(const uint8_t* row, uint8_t* to);

  const Pass& pass_;
  const PixelType type_;
  const Normalization* const normalization_;
  uint8_t* const image_;
  // The result's strides, in bytes.
  size_t pixel_step_;
  size_t channel_step_;
  std::vector<double> values_;
};

}  // namespace headrace::image
