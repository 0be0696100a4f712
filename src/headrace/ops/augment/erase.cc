#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "headrace/data/convert.h"
#include "headrace/ops/augment/frames.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/random_stage.h"

namespace headrace::ops::augment {
namespace {

// Equally likely values of `dtype`: all bytes, or quantiles of the standard normal distribution.
class Noise {
 public:
  explicit Noise(DType dtype) : item_(item_size(dtype)), items_(kValues * item_, '\0') {
    static const std::vector<double> quantiles = normal_quantiles();
    if (is_float(dtype)) {
      converter(DType::kFloat64, dtype)(reinterpret_cast<const char*>(quantiles.data()),
                                        items_.data(), kValues);
    } else {
      for (size_t i = 0; i < kValues; ++i) items_[i] = static_cast<char>(i);
    }
  }

  void write(char* to, size_t count, Draws& draws) const {
    switch (item_) {
      case 1: return write_items<1>(to, count, draws);
      case 2: return write_items<2>(to, count, draws);
      case 4: return write_items<4>(to, count, draws);
      default: return write_items<8>(to, count, draws);
    }
  }

 private:
  static constexpr size_t kValues = 4096;

  static std::vector<double> normal_quantiles() {
    std::vector<double> quantiles(kValues);
    double x = 0;
    for (size_t i = kValues / 2; i < kValues; ++i) {
      const double share = (static_cast<double>(i) + 0.5) / kValues;
      for (int step = 0; step < 6; ++step) {  // Newton's method, from the neighbour.
        const double excess = std::erfc(-x / std::numbers::sqrt2) / 2 - share;
        x -= excess * std::sqrt(2 * std::numbers::pi) * std::exp(x * x / 2);
      }
      quantiles[i] = static_cast<float>(x);  // The last bits depend on the maths library.
      quantiles[kValues - 1 - i] = -quantiles[i];
    }
    return quantiles;
  }

  template <size_t kSize>
  void write_items(char* to, size_t count, Draws& draws) const {
    const char* items = items_.data();
    uint64_t bits = 0;
    for (size_t i = 0; i < count; ++i, bits >>= 16) {
      if (i % 4 == 0) bits = draws.next();
      std::memcpy(to + i * kSize, items + bits % kValues * kSize, kSize);
    }
  }

  size_t item_;
  std::string items_;
};

class RandomErasing final : public RandomStage {
 public:
  explicit RandomErasing(const Json& arguments)
      : RandomStage(Fields(arguments).label("RandomErasing")),
        fields_(arguments),
        seeding_(arguments),
        probability_(arguments.at("p").as_number()),
        scale_(parse_numbers(arguments, "scale")),
        ratio_(parse_numbers(arguments, "ratio")),
        is_noisy_(arguments.at("value").is_null()),
        value_(is_noisy_ ? std::vector{0.0} : parse_numbers(arguments, "value")),
        channels_first_(parse_layout(arguments)) {}

  Block apply(const ColumnPtr& input, PositionSpan positions, Workspace& workspace) const override {
    const auto erase_field = [&](const ColumnPtr& values) -> ColumnPtr {
      const ArrayColumn& images = expect_pixels(*values);
      std::vector<size_t> counts;
      for (size_t row = 0; row < images.rows; ++row)
        counts.push_back(image_frames(images.shapes[row], channels_first_).count());
      ArrayBuilder output(images.dtype, Form::kArray, images.shapes, workspace);
      for_each_frame(counts, output.bytes(), workspace, [&](size_t row, size_t frame) {
        const Extent extent = image_frames(images.shapes[row], channels_first_).extent;
        const size_t bytes = extent.items() * item_size(images.dtype);
        char* to = output.row(row) + frame * bytes;
        std::memcpy(to, images.row(row) + frame * bytes, bytes);
        erase(to, extent, images.dtype, seeding_.at(positions[row]));
      });
      return output.finish();
    };
    return {fields_.apply(input, workspace, erase_field), {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    fields_.narrow(needed);
    return nullptr;
  }

 private:
  Box draw_box(const Extent& extent, Draws& draws) const {
    constexpr int kAttempts = 10;
    if (!draws.chance(probability_)) return {};
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const double area =
          static_cast<double>(extent.pixels()) * draws.uniform(scale_.front(), scale_.back());
      const double ratio =
          std::exp(draws.uniform(std::log(ratio_.front()), std::log(ratio_.back())));
      const double height = std::nearbyint(std::sqrt(area * ratio));
      const double width = std::nearbyint(std::sqrt(area / ratio));
      if (height < static_cast<double>(extent.height) &&
          width < static_cast<double>(extent.width)) {
        Box box{0, 0, static_cast<size_t>(height), static_cast<size_t>(width)};
        box.top = draws.below(static_cast<int64_t>(extent.height - box.height + 1));
        box.left = draws.below(static_cast<int64_t>(extent.width - box.width + 1));
        return box;
      }
    }
    return {};
  }

  void erase(char* frame, const Extent& extent, DType dtype, Draws draws) const {
    const std::string pixel = make_pixel(value_, extent.channels, dtype, "value");
    const Box box = draw_box(extent, draws);
    const size_t item = item_size(dtype);
    for_each_run(box, extent, channels_first_, [&](size_t offset, size_t items, size_t channel) {
      char* to = frame + offset * item;
      if (is_noisy_) return noise_of(dtype).write(to, items, draws);
      const std::string_view all = pixel;
      fill_pixels(to, box.width, channels_first_ ? all.substr(channel * item, item) : all);
    });
  }

  static const Noise& noise_of(DType dtype) {
    static const std::array noises = {Noise(DType::kUInt8), Noise(DType::kFloat16),
                                      Noise(DType::kBFloat16), Noise(DType::kFloat32),
                                      Noise(DType::kFloat64)};
    return noises[is_float(dtype) ? 1 + static_cast<int>(dtype) - static_cast<int>(DType::kFloat16)
                                  : 0];
  }

  const Fields fields_;
  const Seeding seeding_;
  const double probability_;
  const std::vector<double> scale_;
  const std::vector<double> ratio_;
  const bool is_noisy_;
  const std::vector<double> value_;
  const bool channels_first_;
};

// field, key, p, scale, ratio, layout; value, which is null for noise.
const Registration kRandomErasing("RandomErasing", construct<RandomErasing>);

}  // namespace
}  // namespace headrace::ops::augment
