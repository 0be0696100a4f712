#include "headrace/ops/augment/color_kernels.h"

#include <cstring>
#include <numeric>

#include "headrace/ops/augment/color_spaces.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/ops/augment/color_kernels.cc"
#include <hwy/foreach_target.h>
// The order matters: foreach_target.h includes this file again for each instruction set.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::ops::augment::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Some pixels as a plane for each colour, over which the compiler vectorises plain loops.
struct Tile {
  static constexpr size_t kPixels = 256;

  HWY_NOINLINE void load(const uint8_t* from, size_t count, size_t channels) {
    uint8_t padded[4 * kPixels];
    if (count < kPixels) {
      std::memset(padded, 0, sizeof padded);
      from = static_cast<uint8_t*>(std::memcpy(padded, from, count * channels));
    }
    const hn::CappedTag<uint8_t, kPixels> bytes;
    auto r = hn::Zero(bytes), g = r, b = r, alpha = r;
    for (size_t i = 0; i < kPixels; i += hn::Lanes(bytes)) {
      if (channels == 3) {
        hn::LoadInterleaved3(bytes, from + 3 * i, r, g, b);
      } else if (channels == 4) {
        hn::LoadInterleaved4(bytes, from + 4 * i, r, g, b, alpha);
      } else {
        r = g = b = hn::LoadU(bytes, from + i);
      }
      hn::StoreU(r, bytes, red + i);
      hn::StoreU(g, bytes, green + i);
      hn::StoreU(b, bytes, blue + i);
    }
  }

  HWY_NOINLINE void store(uint8_t* to, size_t count, size_t channels) const {
    uint8_t padded[4 * kPixels];
    uint8_t* whole = count < kPixels ? padded : to;
    const hn::CappedTag<uint8_t, kPixels> bytes;
    for (size_t i = 0; i < kPixels; i += hn::Lanes(bytes)) {
      const auto r = hn::LoadU(bytes, red + i);
      const auto g = hn::LoadU(bytes, green + i);
      const auto b = hn::LoadU(bytes, blue + i);
      if (channels == 3) {
        hn::StoreInterleaved3(r, g, b, bytes, whole + 3 * i);
      } else if (channels == 4) {
        hn::StoreInterleaved4(r, g, b, b, bytes, whole + 4 * i);
      } else {
        hn::StoreU(r, bytes, whole + i);
      }
    }
    if (count < kPixels) std::memcpy(to, padded, count * channels);
  }

  alignas(64) uint8_t red[kPixels];
  alignas(64) uint8_t green[kPixels];
  alignas(64) uint8_t blue[kPixels];
};

template <class Map>
HWY_INLINE void map_tile(Tile& HWY_RESTRICT tile, Map map) {
  for (size_t i = 0; i < Tile::kPixels; ++i) {
    const Color color = map(tile.red[i], tile.green[i], tile.blue[i]);
    tile.red[i] = static_cast<uint8_t>(color[0]);
    tile.green[i] = static_cast<uint8_t>(color[1]);
    tile.blue[i] = static_cast<uint8_t>(color[2]);
  }
}

HWY_NOINLINE HWY_FLATTEN void change_tile(ColorChange change, double amount,
                                          Tile& HWY_RESTRICT tile) {
  switch (change) {
    case ColorChange::kSaturation:
      return map_tile(tile, [factor = static_cast<float>(amount)](int r, int g, int b) {
        const int gray = luma(r, g, b);
        return Color{blend(gray, r, factor), blend(gray, g, factor), blend(gray, b, factor)};
      });
    case ColorChange::kHue: {
      change_tile(ColorChange::kToHsv, 0, tile);
      const auto turn = static_cast<uint8_t>(static_cast<int>(amount * 255));
      for (uint8_t& hue : tile.red) hue += turn;
      return change_tile(ColorChange::kFromHsv, 0, tile);
    }
    case ColorChange::kToHsv:
      return map_tile(tile, [](int r, int g, int b) { return to_hsv(r, g, b); });
    case ColorChange::kFromHsv:
      return map_tile(tile, [](int h, int s, int v) { return from_hsv(h, s, v); });
    case ColorChange::kToLab:
      return map_tile(tile, [&of = lab()](int r, int g, int b) { return of.from_rgb(r, g, b); });
    case ColorChange::kFromLab:
      return map_tile(tile, [&of = lab()](int l, int a, int b) { return of.to_rgb(l, a, b); });
    case ColorChange::kToYCbCr:
      return map_tile(tile, [](int r, int g, int b) { return to_ycbcr(r, g, b); });
    default: return map_tile(tile, [](int y, int cb, int cr) { return from_ycbcr(y, cb, cr); });
  }
}

template <class Work>
HWY_INLINE void for_each_tile(const uint8_t* from, const Extent& extent, Work work) {
  Tile tile;
  for (size_t first = 0; first < extent.pixels(); first += Tile::kPixels) {
    const size_t count = std::min(Tile::kPixels, extent.pixels() - first);
    tile.load(from + first * extent.channels, count, extent.channels);
    work(tile, first, count);
  }
}

void gray_kernel(const uint8_t* from, uint8_t* to, const Extent& extent, size_t copies) {
  for_each_tile(from, extent, [&](Tile& tile, size_t first, size_t count) HWY_ATTR {
    change_tile(ColorChange::kSaturation, 0, tile);
    tile.store(to + first * copies, count, copies);
  });
}

int mean_luma(const uint8_t* from, const Extent& extent) {
  uint64_t total = 0;
  for_each_tile(from, extent, [&](const Tile& tile, size_t, size_t) HWY_ATTR {
    int sum = 0;  // The padding is black.
    for (size_t i = 0; i < Tile::kPixels; ++i)
      sum += luma(tile.red[i], tile.green[i], tile.blue[i]);
    total += sum;
  });
  return static_cast<int>((2 * total + extent.pixels()) / (2 * extent.pixels()));
}

void color_kernel(ColorChange change, double amount, const uint8_t* HWY_RESTRICT from,
                  uint8_t* HWY_RESTRICT to, const Extent& extent) {
  const size_t items = extent.items();
  if (change == ColorChange::kBrightness || change == ColorChange::kContrast) {
    const int base = change == ColorChange::kContrast ? mean_luma(from, extent) : 0;
    const auto factor = static_cast<float>(amount);
    for (size_t i = 0; i < items; ++i) to[i] = blend(base, from[i], factor);
  } else if (change == ColorChange::kPosterize) {
    const auto kept = static_cast<uint8_t>(0xff00 >> std::clamp(static_cast<int>(amount), 0, 8));
    for (size_t i = 0; i < items; ++i) to[i] = from[i] & kept;
  } else if (change == ColorChange::kSolarize) {
    const auto lowest = static_cast<uint8_t>(std::clamp(std::ceil(amount), 0.0, 255.0));
    const uint8_t flip = amount > 255 ? 0 : 255;
    for (size_t i = 0; i < items; ++i) to[i] = from[i] >= lowest ? from[i] ^ flip : from[i];
  } else {
    for_each_tile(from, extent, [&](Tile& tile, size_t first, size_t count) HWY_ATTR {
      change_tile(change, amount, tile);
      tile.store(to + first * extent.channels, count, extent.channels);
    });
  }
}

}  // namespace headrace::ops::augment::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::ops::augment {
namespace {

using Histogram = std::array<size_t, 256>;
using Table = std::array<uint8_t, 256>;

// Spreads the values that occur over the whole range: evenly, or by how often they occur.
Table spreading_table(const Histogram& counts, size_t pixels, bool equalizes) {
  Table table;
  std::iota(table.begin(), table.end(), 0);
  int low = 0;
  int high = 255;
  while (counts[low] == 0) ++low;
  while (counts[high] == 0) --high;
  if (equalizes) {
    const size_t step = (pixels - counts[high]) / 255;
    size_t below = step / 2;
    for (int value = low; value <= high && step > 0; below += counts[value++])
      table[value] = static_cast<uint8_t>(std::min<size_t>(below / step, 255));
  } else if (low < high) {
    const double scale = 255.0 / (high - low);
    for (int value = low; value <= high; ++value)
      table[value] = static_cast<uint8_t>(saturate(static_cast<int>(value * scale - low * scale)));
  }
  return table;
}

// Neighbours are often equal, so they are counted apart: one counter would have to wait for itself.
template <size_t kChannels>
void spread(const uint8_t* HWY_RESTRICT from, uint8_t* HWY_RESTRICT to, size_t pixels,
            bool equalizes) {
  constexpr size_t kLanes = 2 * kChannels;
  const size_t items = pixels * kChannels;
  std::array<Histogram, kLanes> counts{};
  size_t item = 0;
  for (; item + kLanes <= items; item += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) ++counts[lane][from[item + lane]];
  }
  for (; item < items; ++item) ++counts[item % kLanes][from[item]];
  std::array<Table, kChannels> tables;
  for (size_t channel = 0; channel < kChannels; ++channel) {
    for (size_t value = 0; value < 256; ++value)
      counts[channel][value] += counts[channel + kChannels][value];
    tables[channel] = spreading_table(counts[channel], pixels, equalizes);
  }
  for (item = 0; item < items; item += kChannels) {
    for (size_t channel = 0; channel < kChannels; ++channel)
      to[item + channel] = tables[channel][from[item + channel]];
  }
}

}  // namespace

HWY_EXPORT(color_kernel);
HWY_EXPORT(gray_kernel);

void change_color(ColorChange change, double amount, const uint8_t* from, uint8_t* to,
                  const Extent& extent) {
  if (change >= ColorChange::kToHsv && extent.channels == 1)
    fail(ErrorKind::kValue, "a conversion of colours needs 3 channels or 4, not 1");
  if (change == ColorChange::kAutocontrast || change == ColorChange::kEqualize) {
    const auto run = extent.channels == 1   ? spread<1>
                     : extent.channels == 3 ? spread<3>
                                            : spread<4>;
    run(from, to, extent.pixels(), change == ColorChange::kEqualize);
  } else {
    HWY_DYNAMIC_DISPATCH(color_kernel)(change, amount, from, to, extent);
  }
}

void make_gray(const uint8_t* from, uint8_t* to, const Extent& extent, size_t copies) {
  HWY_DYNAMIC_DISPATCH(gray_kernel)(from, to, extent, copies);
}

}  // namespace headrace::ops::augment
#endif
