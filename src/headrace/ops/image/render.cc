#include "headrace/ops/image/render.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <utility>

#include "headrace/base/bytes.h"
#include "headrace/ops/image/arguments.h"
#include "headrace/ops/image/resample_kernels.h"

namespace headrace::image {
namespace {

// One axis of a pass: `input` samples become `scaled`, of which `count` from `first` on are kept.
struct Axis {
  double step() const { return static_cast<double>(input) / static_cast<double>(scaled); }

  int64_t input;
  int64_t scaled;
  int64_t first;
  int64_t count;
};

Axis down_axis(const Pass& pass) {
  return {pass.window.size.height, pass.scaled.height, pass.kept.top, pass.kept.size.height};
}

Axis across_axis(const Pass& pass) {
  return {pass.window.size.width, pass.scaled.width, pass.kept.left, pass.kept.size.width};
}

// The input samples that an axis uses.
struct Extent {
  int64_t first;
  int64_t count;
};

Pixels fetch_extents(const Pass& pass, Extent down, Extent across, Fetch fetch) {
  return fetch(Rect{down.first, across.first, {down.count, across.count}}.moved_by(pass.window));
}

double filter_weight(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// Rounds the running sum, so that the weights add up to one exactly and a flat image stays flat.
void store_weights(std::span<const double> raw, double total, int shift, int16_t* weights) {
  const double factor = std::ldexp(1 / total, shift);
  double sum = 0;
  int32_t given = 0;
  for (size_t i = 0; i < raw.size(); ++i) {
    sum += raw[i];
    const auto due = static_cast<int32_t>(std::lrint(sum * factor));
    weights[i] = static_cast<int16_t>(due - std::exchange(given, due));
  }
}

void store_weights(std::span<const double> raw, double total, int /*shift*/, float* weights) {
  for (size_t i = 0; i < raw.size(); ++i) weights[i] = static_cast<float>(raw[i] / total);
}

// A sample's weights do not depend on which others are kept. Firsts count from the extent's start.
template <class Weight>
Extent make_taps(Axis axis, Filter filter, Taps<Weight>& taps) {
  const double stretch = std::max(axis.step(), 1.0);
  const double reach =
      axis.input == axis.scaled ? 0.5 : stretch * (filter == Filter::kBilinear ? 1 : 2);
  taps.stride = (static_cast<size_t>(2 * reach) + 2 + 3) / 4 * 4;
  // No weight is above 2 / stretch, so each fits in 16 bits; and 22 places leave room for the sum.
  taps.shift = std::min(22, 13 + static_cast<int>(std::bit_width(static_cast<uint64_t>(stretch))));
  taps.weights.assign(axis.count * taps.stride, 0);
  std::vector<double> raw(taps.stride);
  Extent extent{};
  for (int64_t i = 0; i < axis.count; ++i) {
    const double centre = (static_cast<double>(axis.first + i) + 0.5) * axis.step() + 0.5;
    const int64_t begin = std::max<int64_t>(0, static_cast<int64_t>(centre - reach));
    const int64_t end = std::min(axis.input, static_cast<int64_t>(centre + reach));
    double total = 0;
    for (int64_t at = begin; at < end; ++at) {
      const double distance = (static_cast<double>(at + 1) - centre) / stretch;
      total += raw[at - begin] = filter_weight(filter, distance);
    }
    store_weights(std::span(raw).first(end - begin), total, taps.shift,
                  taps.weights.data() + i * taps.stride);
    if (i == 0) extent.first = begin;
    extent.count = end - extent.first;
    taps.firsts.push_back(static_cast<int32_t>(begin - extent.first));
    taps.counts.push_back(static_cast<int32_t>(end - begin));
  }
  return extent;
}

constexpr int64_t kFilled = -1;

int64_t across_border(int64_t at, int64_t length, Border::Kind kind) {
  if (at >= 0 && at < length) return at;
  if (kind == Border::Kind::kConstant) return kFilled;
  if (kind == Border::Kind::kEdge || length == 1) return std::clamp<int64_t>(at, 0, length - 1);
  const int64_t repeated = kind == Border::Kind::kSymmetric ? 1 : 0;
  const int64_t period = 2 * (length - 1 + repeated);
  const int64_t phase = (at % period + period) % period;
  return phase < length ? phase : period - repeated - phase;
}

// The input sample that each kept one is a copy of, counted from the extent's start.
Extent make_picks(Axis axis, const Border* border, std::vector<int64_t>& picks) {
  // Pillow adds up its steps, and the rounding errors decide the ties.
  double place = axis.step() / 2;
  for (int64_t i = 0; border == nullptr && i < axis.first; ++i) place += axis.step();
  int64_t least = axis.input - 1;
  int64_t most = 0;
  for (int64_t i = 0; i < axis.count; ++i, place += axis.step()) {
    picks.push_back(border != nullptr ? across_border(axis.first + i, axis.input, border->kind)
                                      : std::min(static_cast<int64_t>(place), axis.input - 1));
    if (picks.back() == kFilled) continue;
    least = std::min(least, picks.back());
    most = std::max(most, picks.back());
  }
  for (int64_t& pick : picks) pick -= pick == kFilled ? 0 : least;
  return {least, std::max<int64_t>(1, most - least + 1)};
}

// kBytes is the size of a pixel, or zero if only `bytes` knows it.
template <size_t kBytes>
void pick_pixels(const uint8_t* from, const char* fill, std::span<const int64_t> picks,
                 size_t bytes, uint8_t* to) {
  if (kBytes > 0) bytes = kBytes;
  for (const int64_t pick : picks) {
    const bool is_filled = pick == kFilled || from == nullptr;
    std::memcpy(to, is_filled ? static_cast<const void*>(fill) : from + pick * bytes, bytes);
    to += bytes;
  }
}

float weigh(const uint8_t* from, size_t step, const Taps<float>& taps, size_t sample) {
  float sum = 0;
  for (int32_t i = 0; i < taps.counts[sample]; ++i)
    sum += load<float>(reinterpret_cast<const char*>(from) + i * step) * taps.weights_of(sample)[i];
  return sum;
}

}  // namespace

void Renderer::render(const Pass& pass, PixelType type, Fetch fetch, RowSink sink) {
  if (!pass.resizes() && !pass.pads()) {
    const Pixels pixels = fetch(pass.window);
    for (int64_t y = 0; y < pixels.size.height; ++y) sink(y, pixels.row(y));
  } else if (pass.filter == Filter::kNearest) {
    pick(pass, type, fetch, sink);
  } else if (type.dtype == DType::kUInt8) {
    resample_bytes(pass, type.channels, fetch, sink);
  } else if (type.dtype == DType::kFloat32) {
    resample_floats(pass, type.channels, fetch, sink);
  } else {
    fail(ErrorKind::kType, "only uint8 and float32 images are interpolated, not ",
         dtype_name(type.dtype), "; cast it, or use interpolation='nearest'");
  }
}

void Renderer::pick(const Pass& pass, PixelType type, Fetch fetch, RowSink sink) {
  std::vector<int64_t> down;
  std::vector<int64_t> across;
  const Pixels input = fetch_extents(pass, make_picks(down_axis(pass), pass.border, down),
                                     make_picks(across_axis(pass), pass.border, across), fetch);
  const std::string fill = pass.pads() ? ops::make_pixel(pass.border->fill, type.channels,
                                                         type.dtype, pass.border->fill_name)
                                       : "";
  const size_t bytes = type.bytes();
  const auto each = bytes == 1 ? pick_pixels<1> : bytes == 3 ? pick_pixels<3> : pick_pixels<0>;
  uint8_t* const row = rows_.take({1, pass.kept.size.width}, bytes).data;
  for (int64_t y = 0; y < pass.kept.size.height; ++y) {
    if (y == 0 || down[y] != down[y - 1])
      each(down[y] == kFilled ? nullptr : input.row(down[y]), fill.data(), across, bytes, row);
    sink(y, row);
  }
}

// Across first and then down, with bytes in between.
void Renderer::resample_bytes(const Pass& pass, size_t channels, Fetch fetch, RowSink sink) {
  FixedTaps down;
  FixedTaps across;
  const Pixels input = fetch_extents(pass, make_taps(down_axis(pass), pass.filter, down),
                                     make_taps(across_axis(pass), pass.filter, across), fetch);
  const int64_t height = input.size.height;
  const Pixels narrowed = narrowed_.take({height, pass.kept.size.width}, channels, kWriteSlack);
  const Pixels copies = rows_.take({kRowsAtOnce, input.size.width}, channels);
  for (int64_t first = 0; first < height; first += kRowsAtOnce) {
    std::array<const uint8_t*, kRowsAtOnce> from{};
    std::array<uint8_t*, kRowsAtOnce> to{};
    for (int64_t i = 0; i < std::ssize(from); ++i) {
      const int64_t y = std::min(first + i, height - 1);
      from[i] = input.row(y);
      to[i] = narrowed.row(y);
      if (static_cast<size_t>(input.readable_end - from[i]) < input.row_bytes() + kReadSlack)
        from[i] = static_cast<uint8_t*>(std::memcpy(copies.row(i), from[i], input.row_bytes()));
    }
    resample_across(from, to, channels, across);
  }
  uint8_t* const row = rows_.take({1, narrowed.size.width}, channels).data;
  for (int64_t y = 0; y < pass.kept.size.height; ++y) {
    resample_down(narrowed.row(down.firsts[y]), narrowed.stride, row, narrowed.row_bytes(), down,
                  y);
    sink(y, row);
  }
}

void Renderer::resample_floats(const Pass& pass, size_t channels, Fetch fetch, RowSink sink) {
  Taps<float> down;
  Taps<float> across;
  const Pixels input = fetch_extents(pass, make_taps(down_axis(pass), pass.filter, down),
                                     make_taps(across_axis(pass), pass.filter, across), fetch);
  const size_t bytes = input.pixel_bytes;
  const int64_t width = pass.kept.size.width;
  const Pixels narrowed = narrowed_.take({input.size.height, width}, bytes);
  for (int64_t y = 0; y < input.size.height; ++y) {
    auto* to = reinterpret_cast<float*>(narrowed.row(y));
    for (int64_t x = 0; x < width; ++x) {
      const uint8_t* first = input.row(y) + across.firsts[x] * bytes;
      for (size_t at = 0; at < bytes; at += sizeof(float))
        *to++ = weigh(first + at, bytes, across, x);
    }
  }
  uint8_t* const row = rows_.take({1, width}, bytes).data;
  for (int64_t y = 0; y < pass.kept.size.height; ++y) {
    const uint8_t* first = narrowed.row(down.firsts[y]);
    for (size_t i = 0; i < width * channels; ++i)
      reinterpret_cast<float*>(row)[i] = weigh(first + i * sizeof(float), narrowed.stride, down, y);
    sink(y, row);
  }
}

}  // namespace headrace::image
