#include "headrace/ops/image/resample_kernels.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/ops/image/resample_kernels.cc"
#include <hwy/foreach_target.h>
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::image::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Sources = std::array<const uint8_t*, kRowsAtOnce>;
using Targets = std::array<uint8_t*, kRowsAtOnce>;

HWY_INLINE uint8_t weigh(const uint8_t* from, size_t step, const FixedTaps& taps, size_t sample) {
  int32_t sum = 1 << (taps.shift - 1);
  for (int32_t i = 0; i < taps.counts[sample]; ++i)
    sum += from[i * step] * taps.weights_of(sample)[i];
  return static_cast<uint8_t>(std::clamp(sum >> taps.shift, 0, 255));
}

void across_by_sample(const Sources& from, const Targets& to, size_t channels,
                      const FixedTaps& taps) {
  for (size_t row = 0; row < kRowsAtOnce; ++row) {
    for (size_t x = 0; x < taps.firsts.size(); ++x) {
      const uint8_t* first = from[row] + taps.firsts[x] * channels;
      for (size_t channel = 0; channel < channels; ++channel)
        to[row][x * channels + channel] = weigh(first + channel, channels, taps, x);
    }
  }
}

#if HWY_TARGET == HWY_SCALAR

void across_kernel(const Sources& from, const Targets& to, size_t channels, const FixedTaps& taps) {
  across_by_sample(from, to, channels, taps);
}

void down_kernel(const uint8_t* from, size_t stride, uint8_t* to, size_t bytes,
                 const FixedTaps& taps, size_t sample) {
  for (size_t i = 0; i < bytes; ++i) to[i] = weigh(from + i, stride, taps, sample);
}

#else

// Each lane of `samples` and of `weights` holds two 16-bit numbers; gives the sums of their
// products.
template <class Sums, class Samples>
HWY_INLINE auto weigh_pairs(Sums sums, Samples samples, hn::Vec<Sums> weights) {
  const hn::Repartition<int16_t, Sums> halves;
  auto second = hn::Zero(sums);
  const auto first = hn::ReorderWidenMulAccumulate(
      sums, hn::BitCast(halves, samples), hn::BitCast(halves, weights), hn::Zero(sums), second);
  return hn::RearrangeToOddPlusEven(first, second);
}

template <class Sums>
HWY_INLINE auto weight_pair(Sums sums, const int16_t* weights) {
  int32_t pair = 0;
  std::memcpy(&pair, weights, sizeof pair);
  return hn::Set(sums, pair);
}

template <class Sums>
HWY_INLINE void store_bytes(Sums /*sums*/, hn::Vec<Sums> sum, int shift, uint8_t* to) {
  const hn::Rebind<uint8_t, Sums> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRightSame(sum, shift)), bytes, to);
}

// A vector holds the channels of one pixel, and one load brings four taps.
void across_kernel(const Sources& from, const Targets& to, size_t channels, const FixedTaps& taps) {
  if (channels > 4) return across_by_sample(from, to, channels, taps);
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<int32_t> sums;
  const auto picks_pair = [&](size_t pixel) HWY_ATTR {
    std::array<uint8_t, 16> picks{};
    picks.fill(0x80);
    for (size_t i = 0; i < 2 * channels; ++i)
      picks[2 * i] = static_cast<uint8_t>((pixel + i % 2) * channels + i / 2);
    return hn::LoadU(bytes, picks.data());
  };
  const auto near_picks = picks_pair(0);
  const auto far_picks = picks_pair(2);
  const int shift = taps.shift;
  const auto half = hn::Set(sums, 1 << (shift - 1));
  // Copies, since a store of bytes might change anything that lies in memory.
  const Sources sources = from;
  const Targets targets = to;
  const int32_t* const firsts = taps.firsts.data();
  const int32_t* const counts = taps.counts.data();
  const int16_t* weights = taps.weights.data();
  const size_t stride = taps.stride;
  for (size_t x = 0, width = taps.firsts.size(); x < width; ++x, weights += stride) {
    auto sum0 = half;
    auto sum1 = half;
    auto sum2 = half;
    auto sum3 = half;
    for (int32_t tap = 0; tap < counts[x]; tap += 4) {
      const auto near_weights = weight_pair(sums, weights + tap);
      const auto far_weights = weight_pair(sums, weights + tap + 2);
      const size_t at = (firsts[x] + tap) * channels;
      const auto four_taps = [&](const uint8_t* row) HWY_ATTR {
        const auto pixels = hn::LoadU(bytes, row + at);
        return hn::Add(weigh_pairs(sums, hn::TableLookupBytesOr0(pixels, near_picks), near_weights),
                       weigh_pairs(sums, hn::TableLookupBytesOr0(pixels, far_picks), far_weights));
      };
      sum0 = hn::Add(sum0, four_taps(sources[0]));
      sum1 = hn::Add(sum1, four_taps(sources[1]));
      sum2 = hn::Add(sum2, four_taps(sources[2]));
      sum3 = hn::Add(sum3, four_taps(sources[3]));
    }
    store_bytes(sums, sum0, shift, targets[0] + x * channels);
    store_bytes(sums, sum1, shift, targets[1] + x * channels);
    store_bytes(sums, sum2, shift, targets[2] + x * channels);
    store_bytes(sums, sum3, shift, targets[3] + x * channels);
  }
}

// Each 32-bit lane holds four samples, and each of those has a sum of its own.
void down_kernel(const uint8_t* from, size_t stride, uint8_t* to, size_t bytes,
                 const FixedTaps& taps, size_t sample) {
  const hn::CappedTag<int32_t, 16> sums;
  const hn::Repartition<uint8_t, decltype(sums)> samples;
  const int shift = taps.shift;
  const int32_t count = taps.counts[sample];
  const int16_t* const weights = taps.weights_of(sample);
  const auto half = hn::Set(sums, 1 << (shift - 1));
  const auto pair_mask = hn::Set(sums, 0x00ff00ff);
  const auto low_mask = hn::Set(sums, 0xffff);
  const auto finish = [&](auto sum) HWY_ATTR {
    return hn::Min(hn::Max(hn::ShiftRightSame(sum, shift), hn::Zero(sums)), hn::Set(sums, 255));
  };
  for (size_t at = 0; at < bytes; at += hn::Lanes(samples)) {
    auto sum0 = half;
    auto sum1 = half;
    auto sum2 = half;
    auto sum3 = half;
    for (int32_t tap = 0; tap < count; tap += 2) {
      const auto pair = weight_pair(sums, weights + tap);
      const uint8_t* const row = from + tap * stride + at;
      const auto upper = hn::BitCast(sums, hn::LoadU(samples, row));
      const auto lower =
          hn::BitCast(sums, hn::LoadU(samples, tap + 1 < count ? row + stride : row));
      const auto lows = hn::Or(hn::And(upper, low_mask), hn::ShiftLeft<16>(lower));
      const auto highs =
          hn::Or(hn::And(hn::ShiftRight<16>(upper), low_mask), hn::AndNot(low_mask, lower));
      sum0 = hn::Add(sum0, weigh_pairs(sums, hn::And(lows, pair_mask), pair));
      sum1 = hn::Add(sum1, weigh_pairs(sums, hn::And(hn::ShiftRight<8>(lows), pair_mask), pair));
      sum2 = hn::Add(sum2, weigh_pairs(sums, hn::And(highs, pair_mask), pair));
      sum3 = hn::Add(sum3, weigh_pairs(sums, hn::And(hn::ShiftRight<8>(highs), pair_mask), pair));
    }
    const auto packed =
        hn::Or(hn::Or(finish(sum0), hn::ShiftLeft<8>(finish(sum1))),
               hn::Or(hn::ShiftLeft<16>(finish(sum2)), hn::ShiftLeft<24>(finish(sum3))));
    hn::StoreU(hn::BitCast(samples, packed), samples, to + at);
  }
}

#endif

}  // namespace headrace::image::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::image {

HWY_EXPORT(across_kernel);
HWY_EXPORT(down_kernel);

void resample_across(const std::array<const uint8_t*, kRowsAtOnce>& from,
                     const std::array<uint8_t*, kRowsAtOnce>& to, size_t channels,
                     const FixedTaps& taps) {
  HWY_DYNAMIC_DISPATCH(across_kernel)(from, to, channels, taps);
}

void resample_down(const uint8_t* from, size_t stride, uint8_t* to, size_t bytes,
                   const FixedTaps& taps, size_t sample) {
  HWY_DYNAMIC_DISPATCH(down_kernel)(from, stride, to, bytes, taps, sample);
}

}  // namespace headrace::image
#endif
