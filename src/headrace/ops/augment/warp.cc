#include "headrace/ops/augment/warp.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "headrace/ops/augment/filter_kernels.h"

namespace headrace::ops::augment {
namespace {

constexpr int64_t kOne = int64_t{1} << 32;

double radians(double degrees) { return degrees * (std::numbers::pi / 180); }

std::array<std::array<double, 2>, 4> corners(const std::array<double, 6>& m, const Extent& extent) {
  const auto w = static_cast<double>(extent.width);
  const auto h = static_cast<double>(extent.height);
  const auto at = [&](double x, double y) {
    return std::array{m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]};
  };
  return {at(0, 0), at(w, 0), at(0, h), at(w, h)};
}

// Narrows begin..end to the steps i at which start + i * step lies within `size` pixels.
void clip(int64_t start, int64_t step, size_t size, int64_t& begin, int64_t& end) {
  const int64_t limit = static_cast<int64_t>(size) * kOne;
  if (step < 0) return clip(limit - 1 - start, -step, size, begin, end);
  const auto steps_to = [&](int64_t goal) {
    return goal <= start ? 0 : step == 0 ? INT64_MAX : (goal - start + step - 1) / step;
  };
  end = std::min(end, steps_to(limit));
  begin = std::min(end, std::max(begin, steps_to(0)));
}

// With a size known to the compiler, or else 0.
template <size_t kSize>
void copy_along(const char* from, size_t width, size_t size, Line line, size_t count, char* to) {
  if constexpr (kSize != 0) size = kSize;
  for (size_t i = 0; i < count; ++i, line.x += line.step_x, line.y += line.step_y)
    std::memcpy(to + i * size, from + ((line.y >> 32) * width + (line.x >> 32)) * size, size);
}

auto copier(size_t size) {
  switch (size) {
    case 1: return copy_along<1>;
    case 3: return copy_along<3>;
    case 4: return copy_along<4>;
    case 8: return copy_along<8>;
    default: return copy_along<0>;
  }
}

}  // namespace

Warp::Warp(const Motion& motion, const Extent& source) : source_(source), target_(source) {
  const auto [x, y] = motion.center.value_or(
      std::array{static_cast<double>(source.width) / 2, static_cast<double>(source.height) / 2});
  const double angle = radians(motion.angle);
  const double lean = radians(motion.shear_y);
  const double slant = std::tan(radians(motion.shear_x));
  // Where the unit steps across and down go. The area stays, so the inverse needs no determinant.
  const double across_x = std::cos(angle - lean) / std::cos(lean);
  const double across_y = std::sin(angle - lean) / std::cos(lean);
  const double down_x = -across_x * slant - std::sin(angle);
  const double down_y = -across_y * slant + std::cos(angle);
  auto& m = inverse_ = {down_y, -down_x, 0, -across_y, across_x, 0};
  for (double& entry : m) entry /= motion.scale;
  m[2] = x - (m[0] * (x + motion.shift_x) + m[1] * (y + motion.shift_y));
  m[5] = y - (m[3] * (x + motion.shift_x) + m[4] * (y + motion.shift_y));
  const auto check_reach = [&] {
    constexpr double kFarthest = 1 << 28;  // Leaves room for sums in fixed point.
    for (const auto& corner : corners(m, target_)) {
      for (const double coordinate : corner) {
        if (!(std::abs(coordinate) < kFarthest) || std::max(source.width, source.height) >> 28 != 0)
          fail(ErrorKind::kValue, "the transform reaches beyond the limit of 2^28 pixels");
        reach_ = std::max(reach_, std::abs(coordinate));
      }
    }
  };
  check_reach();
  if (motion.expands) {
    expand(motion);
    check_reach();
  }
}

void Warp::expand(const Motion& motion) {
  constexpr double kNoise = 1e-9;  // As in the sine of a half turn.
  const auto points = corners(inverse_, source_);
  const auto span = [&](size_t axis) {
    const auto [low, high] =
        std::minmax({points[0][axis], points[1][axis], points[2][axis], points[3][axis]});
    const bool is_transposed = !motion.center && std::fmod(motion.angle, 90) == 0;
    const double size = is_transposed ? std::round(high - low)
                                      : std::ceil(high - kNoise) - std::floor(low + kNoise);
    return static_cast<size_t>(size);
  };
  target_.width = span(0);
  target_.height = span(1);
  const double x = (static_cast<double>(source_.width) - static_cast<double>(target_.width)) / 2;
  const double y = (static_cast<double>(source_.height) - static_cast<double>(target_.height)) / 2;
  inverse_[2] += inverse_[0] * x + inverse_[1] * y;
  inverse_[5] += inverse_[3] * x + inverse_[4] * y;
}

// For the middles of the target's pixels.
Warp::Matrix Warp::fixed_point(int fraction_bits) const {
  std::array<double, 6> m = inverse_;
  m[2] = m[2] + m[0] / 2 + m[1] / 2;
  m[5] = m[5] + m[3] / 2 + m[4] / 2;
  Matrix matrix;
  std::ranges::transform(m, matrix.begin(), [&](double entry) {
    const double rounded = std::floor(std::ldexp(entry, fraction_bits) + 0.5);
    return static_cast<int64_t>(rounded) * (kOne >> fraction_bits);
  });
  return matrix;
}

template <class Draw>
void Warp::scan(const Matrix& m, char* to, std::string_view fill, const Draw& draw) const {
  const auto width = static_cast<int64_t>(target_.width);
  std::string blank(width * fill.size(), '\0');
  fill_pixels(blank.data(), width, fill);
  for (int64_t y = 0; y < static_cast<int64_t>(target_.height); ++y, to += blank.size()) {
    Line line{m[2] + y * m[1], m[5] + y * m[4], m[0], m[3]};
    int64_t begin = 0;
    int64_t end = width;
    clip(line.x, line.step_x, source_.width, begin, end);
    clip(line.y, line.step_y, source_.height, begin, end);
    line.x += begin * line.step_x;
    line.y += begin * line.step_y;
    std::memcpy(to, blank.data(), begin * fill.size());
    if (begin < end) draw(line, end - begin, to + begin * fill.size());
    std::memcpy(to + end * fill.size(), blank.data(), (width - end) * fill.size());
  }
}

void Warp::nearest(const char* from, char* to, std::string_view fill) const {
  // Pillow has 16 bits in these cases, and the same rounding picks the same pixels.
  const bool is_coarse = (inverse_[1] != 0 || inverse_[3] != 0) && reach_ < 32768;
  const size_t size = fill.size();
  const auto copy = copier(size);
  scan(fixed_point(is_coarse ? 16 : 32), to, fill, [&](const Line& line, size_t count, char* row) {
    if (line.step_x == kOne && line.step_y == 0) {
      std::memcpy(row, from + ((line.y >> 32) * source_.width + (line.x >> 32)) * size,
                  count * size);
    } else {
      copy(from, source_.width, size, line, count, row);
    }
  });
}

void Warp::smooth(const char* from, char* to, std::string_view fill, size_t taps,
                  Workspace& workspace) const {
  const Matrix m = fixed_point(32);
  const int64_t off_middles = m[0] | m[1] | (m[2] - kOne / 2) | m[3] | m[4] | (m[5] - kOne / 2);
  if (off_middles % kOne == 0) return nearest(from, to, fill);

  // With the outermost pixels repeated around it, no tap can miss the image.
  const size_t margin = taps / 2;
  const size_t size = source_.channels;
  const size_t stride = source_.width * size;
  const Extent padded{source_.height + taps, source_.width + taps, size};
  const BufferPtr buffer = workspace.allocate(padded.items() + 4);
  char* next = buffer->data();
  for (size_t y = 0; y < padded.height; ++y) {
    const char* row = from + std::min(std::max(y, margin) - margin, source_.height - 1) * stride;
    for (size_t i = 0; i < margin; ++i) next = std::copy_n(row, size, next);
    next = std::copy_n(row, stride, next);
    for (size_t i = 0; i < margin; ++i) next = std::copy_n(row + stride - size, size, next);
  }
  std::memset(next, 0, 4);
  scan(m, to, fill, [&](Line line, size_t count, char* row) {
    line.x += kOne / 2;
    line.y += kOne / 2;
    interpolate(reinterpret_cast<const uint8_t*>(buffer->data()), padded, taps, line, count,
                reinterpret_cast<uint8_t*>(row));
  });
}

}  // namespace headrace::ops::augment
