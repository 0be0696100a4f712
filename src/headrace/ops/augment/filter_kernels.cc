#include "headrace/ops/augment/filter_kernels.h"

#include <cmath>
#include <cstring>

#include "headrace/ops/augment/color_kernels.h"
#include "headrace/ops/augment/color_spaces.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/ops/augment/filter_kernels.cc"
#include <hwy/foreach_target.h>
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/highway.h>

// The compiler vectorises the plain loops here for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace headrace::ops::augment::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void sharpen_kernel(const uint8_t* HWY_RESTRICT from, uint8_t* HWY_RESTRICT to,
                    const Extent& extent, float factor) {
  const size_t pixel = extent.channels;
  const size_t stride = extent.width * pixel;
  std::memcpy(to, from, extent.items());  // The outermost pixels stay.
  for (size_t y = 1; y + 1 < extent.height; ++y) {
    const size_t end = (y + 1) * stride - pixel;
    for (size_t i = y * stride + pixel; i < end; ++i) {
      const auto three = [&](size_t at) { return from[at - pixel] + from[at] + from[at + pixel]; };
      const auto sum =
          static_cast<uint16_t>(three(i - stride) + three(i) + three(i + stride) + 4 * from[i] + 6);
      to[i] = blend(static_cast<uint16_t>(sum / 13), from[i], factor);
    }
  }
}

// The index that `at` shows when mirrors stand on the first and the last of `size` pixels.
HWY_INLINE size_t mirrored(size_t at, size_t size) {
  if (at < size) return at;
  const auto period = static_cast<int64_t>(std::max<size_t>(2 * size - 2, 1));
  const int64_t within = std::abs(static_cast<int64_t>(at)) % period;
  return std::min(within, period - within);
}

// `columns` has room for a row, and for a margin on either side. Rows are at least a vector long.
template <class Floats>
void blur_rows(Floats floats, const uint8_t* from, uint8_t* to, const Extent& extent,
               std::span<const float> across, std::span<const float> down, float* columns) {
  const hn::Rebind<int32_t, Floats> integers;
  const hn::Rebind<uint8_t, Floats> bytes;
  const size_t lanes = hn::Lanes(floats);
  const size_t pixel = extent.channels;
  const size_t stride = extent.width * pixel;
  const auto widened = [&](const uint8_t* at)
                           HWY_ATTR { return hn::PromoteTo(integers, hn::LoadU(bytes, at)); };
  std::vector<std::pair<const uint8_t*, const uint8_t*>> rows(down.size());
  for (size_t y = 0; y < extent.height; ++y) {
    for (size_t tap = 0; tap < down.size(); ++tap) {
      rows[tap] = {from + mirrored(y - tap, extent.height) * stride,
                   from + mirrored(y + tap, extent.height) * stride};
    }
    for (size_t next = 0; next < stride; next += lanes) {
      const size_t i = std::min(next, stride - lanes);
      auto sum = hn::Zero(floats);
      for (size_t tap = 0; tap < down.size(); ++tap) {
        const auto pair = hn::Add(widened(rows[tap].first + i), widened(rows[tap].second + i));
        sum = hn::Add(sum, hn::Mul(hn::ConvertTo(floats, pair), hn::Set(floats, down[tap])));
      }
      hn::StoreU(sum, floats, columns + i);
    }
    for (size_t tap = 1; tap < across.size(); ++tap) {
      const size_t last = extent.width - 1 + tap;
      std::copy_n(columns + mirrored(-tap, extent.width) * pixel, pixel, columns - tap * pixel);
      std::copy_n(columns + mirrored(last, extent.width) * pixel, pixel, columns + last * pixel);
    }
    for (size_t next = 0; next < stride; next += lanes) {
      const size_t i = std::min(next, stride - lanes);
      auto sum = hn::Zero(floats);
      for (size_t tap = 0; tap < across.size(); ++tap) {
        const auto pair = hn::Add(hn::LoadU(floats, columns + i - tap * pixel),
                                  hn::LoadU(floats, columns + i + tap * pixel));
        sum = hn::Add(sum, hn::Mul(pair, hn::Set(floats, across[tap])));
      }
      const auto rounded = hn::ConvertTo(integers, hn::Add(sum, hn::Set(floats, 0.5F)));
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, to + y * stride + i);
    }
  }
}

void blur_kernel(const uint8_t* from, uint8_t* to, const Extent& extent,
                 std::span<const float> across, std::span<const float> down) {
  std::vector<float> padded((extent.width + 2 * across.size()) * extent.channels);
  float* columns = padded.data() + across.size() * extent.channels;
  if (const hn::ScalableTag<float> floats; extent.width * extent.channels >= hn::Lanes(floats))
    return blur_rows(floats, from, to, extent, across, down, columns);
  blur_rows(hn::CappedTag<float, 1>(), from, to, extent, across, down, columns);
}

// Written in differences, so that a flat area keeps its value.
template <size_t kTaps>
HWY_INLINE float between(const float (&v)[kTaps], float t) {
  if constexpr (kTaps == 2) {
    return v[0] + (v[1] - v[0]) * t;
  } else {
    const float cubic = (v[1] - v[0]) + (v[3] - v[2]);
    return v[1] + t * ((v[2] - v[0]) + t * ((v[0] - v[1]) - cubic + t * cubic));
  }
}

// Fetches the pixels around a run of points as words, then weighs them a channel at a time.
template <size_t kTaps>
void interpolate_run(const uint8_t* from, const Extent& extent, Line line, size_t count,
                     uint8_t* to) {
  constexpr size_t kRun = 112;  // Rows of a power of two would share the cache's sets.
  const size_t pixel = extent.channels;
  const size_t stride = extent.width * pixel;
  uint32_t words[kTaps][kTaps][kRun];
  uint32_t past_x[kRun];
  uint32_t past_y[kRun];
  for (size_t done = 0; done < count; done += kRun) {
    const size_t run = std::min(kRun, count - done);
    for (size_t i = 0; i < run; ++i, line.x += line.step_x, line.y += line.step_y) {
      const uint8_t* corner = from + (line.y >> 32) * stride + (line.x >> 32) * pixel;
      for (size_t y = 0; y < kTaps; ++y) {
        for (size_t x = 0; x < kTaps; ++x)
          std::memcpy(&words[y][x][i], corner + y * stride + x * pixel, 4);
      }
      past_x[i] = static_cast<uint32_t>(line.x);
      past_y[i] = static_cast<uint32_t>(line.y);
    }
    uint32_t results[kRun];
    std::fill_n(results, run, 0);
    const auto fraction = [](uint32_t bits) {
      return static_cast<float>(static_cast<int>(bits >> 8)) * 0x1p-24F;
    };
    for (uint32_t shift = 0; shift < 8 * pixel; shift += 8) {
      for (size_t i = 0; i < run; ++i) {
        float rows[kTaps];
        for (size_t y = 0; y < kTaps; ++y) {
          float values[kTaps];
          for (size_t x = 0; x < kTaps; ++x)
            values[x] = static_cast<float>(static_cast<int>(words[y][x][i] >> shift & 255));
          rows[y] = between(values, fraction(past_x[i]));
        }
        const int value = saturate(static_cast<int>(between(rows, fraction(past_y[i]))));
        results[i] |= static_cast<uint32_t>(value) << shift;
      }
    }
    uint8_t packed[4 * kRun];
    for (size_t i = 0; i < run; ++i) std::memcpy(packed + i * pixel, &results[i], 4);
    std::memcpy(to + done * pixel, packed, run * pixel);
  }
}

void interpolate_kernel(const uint8_t* from, const Extent& extent, size_t taps, Line line,
                        size_t count, uint8_t* to) {
  (taps == 2 ? interpolate_run<2> : interpolate_run<4>)(from, extent, line, count, to);
}

// Float16's own conversions have branches, which would keep the loop from being vectorised.
HWY_INLINE float widen_half(uint16_t bits) {
  const int magnitude = bits & 0x7fff;
  const int wide = std::bit_cast<int>(std::bit_cast<float>(magnitude << 13) * 0x1p112F);
  return std::bit_cast<float>(wide | pick(magnitude >= 0x7c00, 0x7f800000, 0) |
                              (bits & 0x8000) << 16);
}

HWY_INLINE uint16_t narrow_half(float value) {
  const int bits = std::bit_cast<int>(value);
  const int magnitude = bits & 0x7fffffff;
  const int normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const int tiny = std::bit_cast<int>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
  const int finite = pick(magnitude < 113 << 23, tiny, std::min(normal, 0x7c00));
  return static_cast<uint16_t>(pick(magnitude > 0x7f800000, 0x7e00, finite) |
                               (bits >> 16 & 0x8000));
}

template <class Item, class Mix>
HWY_INLINE void mix_items(const char* one, const char* other, char* HWY_RESTRICT to, size_t count,
                          Mix mix_two) {
  for (size_t at = 0; at < count * sizeof(Item); at += sizeof(Item)) {
    Item first{};
    Item second{};
    std::memcpy(&first, one + at, sizeof(Item));
    std::memcpy(&second, other + at, sizeof(Item));
    const Item mixed = mix_two(first, second);
    std::memcpy(to + at, &mixed, sizeof(Item));
  }
}

HWY_FLATTEN void mix_kernel(DType dtype, const char* one, const char* other, char* to, size_t count,
                            double weight) {
  const auto floats = [own = static_cast<float>(weight), rest = static_cast<float>(1 - weight)](
                          float a, float b) { return a * own + b * rest; };
  switch (dtype) {
    case DType::kUInt8:
      return mix_items<uint8_t>(one, other, to, count, [=](uint8_t a, uint8_t b) {
        return static_cast<uint8_t>((static_cast<int>(2 * floats(a, b)) + 1) >> 1);
      });
    case DType::kFloat16:
      return mix_items<uint16_t>(one, other, to, count, [=](uint16_t a, uint16_t b) {
        return narrow_half(floats(widen_half(a), widen_half(b)));
      });
    case DType::kBFloat16:
      return mix_items<uint16_t>(one, other, to, count, [=](uint16_t a, uint16_t b) {
        return BFloat16::from(floats(BFloat16{a}.widen(), BFloat16{b}.widen())).bits;
      });
    case DType::kFloat32: return mix_items<float>(one, other, to, count, floats);
    default:
      return mix_items<double>(one, other, to, count,
                               [=](double a, double b) { return a * weight + b * (1 - weight); });
  }
}

}  // namespace headrace::ops::augment::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::ops::augment {
namespace {

// For pairs of taps from the middle outwards, so the first counts half. Taps that together could
// add no more than a hundredth of a level are left out.
std::vector<float> gaussian_weights(double sigma, size_t radius) {
  std::vector<double> curve = {0.5};
  double total = 1;
  for (size_t tap = 1; tap <= radius && static_cast<double>(tap) <= 4.2 * sigma + 0.6; ++tap) {
    curve.push_back(std::exp(-0.5 * std::pow(static_cast<double>(tap) / sigma, 2)));
    total += 2 * curve.back();
  }
  std::vector<float> weights;
  for (const double height : curve) {
    if (height > 1e-6) weights.push_back(static_cast<float>(height / total));
  }
  return weights;
}

}  // namespace

HWY_EXPORT(sharpen_kernel);
HWY_EXPORT(blur_kernel);
HWY_EXPORT(interpolate_kernel);
HWY_EXPORT(mix_kernel);

void sharpen(const uint8_t* from, uint8_t* to, const Extent& extent, float factor) {
  HWY_DYNAMIC_DISPATCH(sharpen_kernel)(from, to, extent, factor);
}

void blur(const uint8_t* from, uint8_t* to, const Extent& extent, double sigma, size_t across,
          size_t down) {
  const std::vector<float> row = gaussian_weights(sigma, across);
  const std::vector<float> column = gaussian_weights(sigma, down);
  HWY_DYNAMIC_DISPATCH(blur_kernel)(from, to, extent, row, column);
}

void interpolate(const uint8_t* from, const Extent& extent, size_t taps, Line line, size_t count,
                 uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(interpolate_kernel)(from, extent, taps, line, count, to);
}

void mix(DType dtype, const char* one, const char* other, char* to, size_t count, double weight) {
  HWY_DYNAMIC_DISPATCH(mix_kernel)(dtype, one, other, to, count, weight);
}

}  // namespace headrace::ops::augment
#endif
