#include <algorithm>
#include <cmath>

#include "headrace/ops/image/arguments.h"
#include "headrace/ops/image/image_chain.h"
#include "headrace/ops/registry.h"

// Sizes and places are chosen by torchvision's rules.
namespace headrace::image {
namespace {

int64_t parse_length(const Json& number, int64_t least, const char* subject) {
  constexpr int64_t kLongest = (int64_t{1} << 31) - 1;
  if (number.as_int() < least || number.as_int() > kLongest) {
    fail(ErrorKind::kValue, subject, " must lie between ", least, " and ", kLongest, ", not ",
         number.as_int());
  }
  return number.as_int();
}

// One side, or the height and the width.
Size parse_size(const Json& arguments) {
  const Json::List& sides = arguments.at("size").as_list();
  if (sides.empty() || sides.size() > 2)
    fail(ErrorKind::kValue, "size must be a number, or a height and a width");
  return {parse_length(sides.front(), 1, "size"), parse_length(sides.back(), 1, "size")};
}

class Interpolation {
 public:
  explicit Interpolation(const Json& arguments)
      : filter_(static_cast<Filter>(
            ops::parse_choice(arguments, "interpolation", {"nearest", "bilinear", "bicubic"}))) {}

  Filter of(bool is_mask) const { return is_mask ? Filter::kNearest : filter_; }

 private:
  Filter filter_;
};

class Borders {
 public:
  explicit Borders(const Json& arguments) {
    if (arguments.find("padding_mode") != nullptr) {
      image_.kind = mask_.kind = static_cast<Border::Kind>(ops::parse_choice(
          arguments, "padding_mode", {"constant", "edge", "reflect", "symmetric"}));
    }
    image_.fill = ops::parse_numbers(arguments, "fill");
    mask_.fill_name = "mask_fill";
    mask_.fill = {arguments.at("mask_fill").as_number()};
  }

  const Border& of(bool is_mask) const { return is_mask ? mask_ : image_; }

 private:
  Border image_;
  Border mask_;
};

struct Interval {
  Interval(const Json& arguments, const char* key) {
    const Json::List& ends = arguments.at(key).as_list();
    if (ends.size() == 2) low = ends[0].as_number(), high = ends[1].as_number();
    if (!(low > 0 && low <= high && std::isfinite(high)))
      fail(ErrorKind::kValue, key, " must be two positive numbers, the smaller one first");
  }

  double low = 0;
  double high = 0;
};

// Python's round(), for sizes.
int64_t nearest(double value) { return std::llrint(std::min(value, 0x1p40)); }

class Resize final : public Move {
 public:
  explicit Resize(const Json& arguments)
      : size_(parse_size(arguments)),
        sets_shorter_side_(arguments.at("size").as_list().size() == 1),
        interpolation_(arguments) {
    if (arguments.at("max_size").is_null()) return;
    if (!sets_shorter_side_) fail(ErrorKind::kValue, "max_size goes with a size of one number");
    longest_ = parse_length(arguments.at("max_size"), size_.height, "max_size");
  }

  void plan(Route& route, Draws& /*draws*/, bool is_mask) const override {
    route.resize(sets_shorter_side_ ? fitted(route.size()) : size_, interpolation_.of(is_mask));
  }

 private:
  Size fitted(Size input) const {
    int64_t shorter = size_.height;
    int64_t longer =
        shorter * std::max(input.height, input.width) / std::min(input.height, input.width);
    if (longer > longest_) {
      shorter = std::max<int64_t>(1, longest_ * shorter / longer);
      longer = longest_;
    }
    return input.width <= input.height ? Size{longer, shorter} : Size{shorter, longer};
  }

  const Size size_;
  const bool sets_shorter_side_;
  const Interpolation interpolation_;
  int64_t longest_ = INT64_MAX;
};

class CenterCrop final : public Move {
 public:
  explicit CenterCrop(const Json& arguments) : size_(parse_size(arguments)), borders_(arguments) {}

  void plan(Route& route, Draws& /*draws*/, bool is_mask) const override {
    const auto start = [](int64_t spare) {
      return spare < 0 ? spare / 2 : nearest(static_cast<double>(spare) / 2);
    };
    const Size input = route.size();
    route.crop({start(input.height - size_.height), start(input.width - size_.width), size_},
               borders_.of(is_mask));
  }

 private:
  const Size size_;
  const Borders borders_;
};

class RandomMove : public Move {
  bool is_random() const final { return true; }
};

class RandomCrop final : public RandomMove {
 public:
  explicit RandomCrop(const Json& arguments)
      : size_(parse_size(arguments)),
        pads_if_needed_(arguments.at("pad_if_needed").as_bool()),
        borders_(arguments) {
    const Json::List& padding = arguments.at("padding").as_list();
    if (padding.empty() || padding_.size() % padding.size() != 0)
      fail(ErrorKind::kValue, "padding must have one, two or four numbers");
    for (size_t side = 0; side < padding_.size(); ++side)
      padding_[side] = parse_length(padding[side % padding.size()], 0, "padding");
  }

  void plan(Route& route, Draws& draws, bool is_mask) const override {
    const Size input = route.size();
    const auto start = [&](int64_t length, int64_t wanted, int64_t before, int64_t after) {
      const int64_t spare = before + length + after - wanted;
      if (spare >= 0) return draws.below(spare + 1) - before;
      if (pads_if_needed_) return -draws.below(1 - spare) - before;
      fail_data("an image ", input.height, " high and ", input.width, " wide is too small to crop ",
                size_.height, " by ", size_.width, "; resize it first, or set pad_if_needed");
    };
    const auto [left, top, right, bottom] = padding_;
    route.crop({start(input.height, size_.height, top, bottom),
                start(input.width, size_.width, left, right), size_},
               borders_.of(is_mask));
  }

  bool refuses_small_images() const override { return !pads_if_needed_; }

 private:
  const Size size_;
  const bool pads_if_needed_;
  const Borders borders_;
  std::array<int64_t, 4> padding_{};
};

class RandomResizedCrop final : public RandomMove {
 public:
  explicit RandomResizedCrop(const Json& arguments)
      : size_(parse_size(arguments)),
        scale_(arguments, "scale"),
        ratio_(arguments, "ratio"),
        interpolation_(arguments) {}

  void plan(Route& route, Draws& draws, bool is_mask) const override {
    route.crop(choose(route.size(), draws), unused_border_);
    route.resize(size_, interpolation_.of(is_mask));
  }

 private:
  Rect choose(Size input, Draws& draws) const {
    constexpr int kAttempts = 10;
    const auto height = static_cast<double>(input.height);
    const auto width = static_cast<double>(input.width);
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const double area = height * width * draws.uniform(scale_.low, scale_.high);
      const double ratio = std::exp(draws.uniform(std::log(ratio_.low), std::log(ratio_.high)));
      const Size size{nearest(std::sqrt(area / ratio)), nearest(std::sqrt(area * ratio))};
      if (size.height == 0 || size.width == 0 || !Rect{0, 0, size}.lies_within(input)) continue;
      return {draws.below(input.height - size.height + 1),
              draws.below(input.width - size.width + 1), size};
    }
    Size size = input;
    if (width / height < ratio_.low)
      size.height = std::max<int64_t>(1, nearest(width / ratio_.low));
    if (width / height > ratio_.high)
      size.width = std::max<int64_t>(1, nearest(height * ratio_.high));
    return {(input.height - size.height) / 2, (input.width - size.width) / 2, size};
  }

  const Size size_;
  const Interval scale_;
  const Interval ratio_;
  const Interpolation interpolation_;
  const Border unused_border_;
};

template <void (Route::*kFlip)()>
class RandomFlip final : public RandomMove {
 public:
  explicit RandomFlip(const Json& arguments) : probability_(arguments.at("p").as_number()) {
    if (!(probability_ >= 0 && probability_ <= 1))
      fail(ErrorKind::kValue, "p must lie between 0 and 1");
  }

  void plan(Route& route, Draws& draws, bool /*is_mask*/) const override {
    if (draws.chance(probability_)) (route.*kFlip)();
  }

 private:
  const double probability_;
};

template <class Kind>
ElementStagePtr make_move(const char* name, const Json& arguments) {
  return make_image_chain(ops::Fields(arguments),
                          {.name = name,
                           .steps = {{std::make_shared<Kind>(arguments), Seeding(arguments)}},
                           .masks = ops::parse_keys(arguments.find("masks"))});
}

// Each takes field and masks, and the random ones a key.

// size, interpolation, max_size.
const ops::Registration kResize("Resize", [](const Json& arguments) {
  return make_move<Resize>("Resize", arguments);
});

// size, fill, mask_fill.
const ops::Registration kCenterCrop("CenterCrop", [](const Json& arguments) {
  return make_move<CenterCrop>("CenterCrop", arguments);
});

// size, padding, pad_if_needed, padding_mode, fill, mask_fill.
const ops::Registration kRandomCrop("RandomCrop", [](const Json& arguments) {
  return make_move<RandomCrop>("RandomCrop", arguments);
});

// size, scale, ratio, interpolation.
const ops::Registration kRandomResizedCrop("RandomResizedCrop", [](const Json& arguments) {
  return make_move<RandomResizedCrop>("RandomResizedCrop", arguments);
});

// p.
const ops::Registration kRandomFlip("RandomFlip", [](const Json& arguments) {
  return make_move<RandomFlip<&Route::mirror>>("RandomFlip", arguments);
});

// p.
const ops::Registration kRandomVerticalFlip("RandomVerticalFlip", [](const Json& arguments) {
  return make_move<RandomFlip<&Route::upend>>("RandomVerticalFlip", arguments);
});

}  // namespace
}  // namespace headrace::image
