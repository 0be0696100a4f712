// Every augmentation that edits one uint8 image is this operator, with another list of rules.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "headrace/ops/augment/color_kernels.h"
#include "headrace/ops/augment/filter_kernels.h"
#include "headrace/ops/augment/warp.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/random_stage.h"

namespace headrace::ops::augment {
namespace {

// A number, {"between": [low, high]} or {"among": [...]}.
class Parameter {
 public:
  explicit Parameter(const Json& description) {
    constexpr double kLargest = 1e6;  // Times a pixel's value, it still fits in an int.
    const bool is_drawn = std::holds_alternative<Json::Dict>(description.value());
    is_range_ = is_drawn && description.find("between") != nullptr;
    numbers_ = is_drawn ? parse_numbers(description, is_range_ ? "between" : "among")
                        : std::vector{description.as_number()};
    for (const double number : numbers_) {
      if (!(std::abs(number) <= kLargest))
        fail(ErrorKind::kValue, Json(number).describe(), " is beyond the limit of a million");
    }
  }

  bool is(double number) const { return numbers_ == std::vector{number}; }

  double draw(Draws& draws) const {
    if (numbers_.size() == 1) return numbers_[0];
    return is_range_ ? draws.uniform(numbers_[0], numbers_[1])
                     : numbers_[draws.below(std::ssize(numbers_))];
  }

 private:
  std::vector<double> numbers_;
  bool is_range_;
};

enum class Kind : uint8_t { kIdentity, kColor, kSharpness, kBlur, kGray, kAffine };
enum class ShiftUnit : uint8_t { kPixels, kRoundedShare, kTruncatedShare };

// How to draw one edit. "kind" says what "values" are:
//   identity: none.  gray: the channels.  sharpness: the factor.
//   blur: sigma, and the radii across and down.
//   color: the amount of the ColorChange named by "change".
//   affine: the six numbers of a Motion, with optional "center", "expand" and "unit".
struct Rule {
  explicit Rule(const Json& description)
      : kind(static_cast<Kind>(parse_choice(
            description, "kind", {"identity", "color", "sharpness", "blur", "gray", "affine"}))) {
    for (const Json& value : description.at("values").as_list()) values.emplace_back(value);
    if (values.size() > kMostValues) fail(ErrorKind::kValue, "a rule has too many values");
    if (kind == Kind::kColor) {
      change = static_cast<ColorChange>(parse_choice(
          description, "change",
          {"brightness", "contrast", "saturation", "hue", "posterize", "solarize", "autocontrast",
           "equalize", "to HSV", "from HSV", "to Lab", "from Lab", "to YCbCr", "from YCbCr"}));
    }
    if (const Json* point = description.find("center"); point != nullptr && !point->is_null())
      center = {point->as_list().at(0).as_number(), point->as_list().at(1).as_number()};
    if (const Json* flag = description.find("expand")) expands = flag->as_bool();
    if (description.find("unit") != nullptr)
      unit = static_cast<ShiftUnit>(
          parse_choice(description, "unit", {"pixels", "rounded", "truncated"}));
  }

  static constexpr size_t kMostValues = 6;

  Kind kind;
  std::vector<Parameter> values;
  ColorChange change{};
  std::optional<std::array<double, 2>> center;
  bool expands = false;
  ShiftUnit unit = ShiftUnit::kPixels;
};

// A rule with its values drawn. It fits frames of any size.
struct Edit {
  Warp warp(const Extent& extent) const {
    const auto pixels = [&](double shift, size_t side) -> double {
      const double scaled = shift * static_cast<double>(side);
      if (rule->unit == ShiftUnit::kRoundedShare) return std::nearbyint(scaled);
      // By way of a float, so that a product that should be whole is.
      return rule->unit == ShiftUnit::kPixels ? shift : std::trunc(static_cast<float>(scaled));
    };
    return {{values[0], pixels(values[1], extent.width), pixels(values[2], extent.height),
             values[3], values[4], values[5], rule->center, rule->expands},
            extent};
  }

  Extent target(const Extent& extent) const {
    if (rule->kind == Kind::kGray)
      return {extent.height, extent.width, static_cast<size_t>(values[0])};
    return rule->kind == Kind::kAffine && rule->expands ? warp(extent).target() : extent;
  }

  const Rule* rule;
  std::array<double, Rule::kMostValues> values;
};

using Recipe = std::vector<Edit>;

// How the pixels of one field are moved.
struct Sampling {
  const std::vector<double>& fill;
  std::string_view fill_name;
  size_t taps;
  DType dtype;

  std::string fill_pixel(const Extent& extent) const {
    return make_pixel(fill, extent.channels, dtype, fill_name);
  }
};

void run_edit(const Edit& edit, const char* source, char* target, const Extent& extent,
              const Sampling& sampling, Workspace& workspace) {
  const auto* from = reinterpret_cast<const uint8_t*>(source);
  auto* to = reinterpret_cast<uint8_t*>(target);
  const auto size = [&](size_t i) { return static_cast<size_t>(std::abs(edit.values[i])); };
  switch (edit.rule->kind) {
    case Kind::kAffine: {
      const Warp warp = edit.warp(extent);
      const std::string fill = sampling.fill_pixel(extent);
      if (sampling.taps == 1) return warp.nearest(source, target, fill);
      return warp.smooth(source, target, fill, sampling.taps, workspace);
    }
    case Kind::kBlur: return blur(from, to, extent, edit.values[0], size(1), size(2));
    case Kind::kGray: return make_gray(from, to, extent, size(0));
    case Kind::kSharpness: sharpen(from, to, extent, static_cast<float>(edit.values[0])); break;
    default: change_color(edit.rule->change, edit.values[0], from, to, extent);
  }
  if (extent.channels != 4) return;
  for (size_t alpha = 3, end = extent.items(); alpha < end; alpha += 4) to[alpha] = from[alpha];
}

void run_recipe(const Recipe& recipe, const char* from, char* to, Extent extent,
                const Sampling& sampling, Workspace& workspace) {
  const size_t item = item_size(sampling.dtype);
  if (recipe.empty()) std::memcpy(to, from, extent.items() * item);
  BufferPtr held;
  for (const Edit& edit : recipe) {
    const Extent next = edit.target(extent);
    BufferPtr made = &edit == &recipe.back() ? nullptr : workspace.allocate(next.items() * item);
    run_edit(edit, held ? held->data() : from, made ? made->data() : to, extent, sampling,
             workspace);
    held = std::move(made);
    extent = next;
  }
}

class Augment final : public RandomStage {
 public:
  explicit Augment(const Json& arguments)
      : RandomStage(Fields(arguments).label(arguments.at("name").as_string())),
        images_(arguments),
        masks_(mask_fields(arguments, images_)),
        seeding_(arguments),
        is_random_(arguments.at("random").as_bool()),
        probability_(arguments.at("p").as_number()),
        order_(
            static_cast<Order>(parse_choice(arguments, "order", {"given", "shuffled", "drawn"}))),
        count_(arguments.at("count").as_int()),
        taps_(size_t{1} << parse_choice(arguments, "interpolation",
                                        {"nearest", "bilinear", "bicubic"})),
        fill_(parse_numbers(arguments, "fill")),
        mask_fill_(parse_numbers(arguments, "mask_fill")) {
    for (const Json& rule : arguments.at("rules").as_list()) rules_.emplace_back(rule);
    if (order_ == Order::kDrawn && rules_.empty()) fail(ErrorKind::kValue, "no rules to draw from");
    make_pixel(fill_, fill_.size(), DType::kUInt8, "fill");
    // A block's rows must come out with one rank, so only a certain edit may add an axis.
    for (const Rule& rule : rules_) {
      if (rule.kind != Kind::kGray) continue;
      if (is_random_ || rule.values.size() != 1 || !(rule.values[0].is(1) || rule.values[0].is(3)))
        fail(ErrorKind::kValue, "a grey image has a fixed number of channels, which is 1 or 3");
    }
  }

  Block apply(const ColumnPtr& input, PositionSpan positions, Workspace& workspace) const override {
    std::vector<Recipe> recipes;
    for (size_t row = 0; row < input->rows; ++row)
      recipes.push_back(draw_recipe(is_random_ ? seeding_.at(positions[row]) : Draws(0)));
    const ColumnPtr output = images_.apply(input, workspace, [&](const ColumnPtr& values) {
      const ArrayColumn& images = *values->as<ArrayColumn>();
      if (images.dtype != DType::kUInt8)
        fail(ErrorKind::kType, "expected an image of uint8, not ", describe(images));
      const auto frames_of = [&](size_t row) { return image_frames(images.shapes[row]); };
      return run(images, frames_of, recipes, {fill_, "fill", taps_, images.dtype}, workspace);
    });
    if (masks_.from.empty()) return {output, {}};

    for (Recipe& recipe : recipes)
      std::erase_if(recipe, [](const Edit& edit) { return edit.rule->kind != Kind::kAffine; });
    const RowShapes& image_shapes = first_field(images_, *input).shapes;
    const auto move_masks = [&](const ColumnPtr& values) {
      const ArrayColumn& masks = *values->as<ArrayColumn>();
      const auto frames_of = [&](size_t row) {
        return mask_frames(masks.shapes[row], image_frames(image_shapes[row]));
      };
      return run(masks, frames_of, recipes, {mask_fill_, "mask_fill", 1, masks.dtype}, workspace);
    };
    return {masks_.apply(output, workspace, move_masks), {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    if (!masks_.from.empty()) masks_.narrow(needed);
    images_.narrow(needed);
    return nullptr;
  }

 private:
  enum class Order : uint8_t { kGiven, kShuffled, kDrawn };

  Recipe draw_recipe(Draws draws) const {
    Recipe recipe;
    if (is_random_ && !draws.chance(probability_)) return recipe;
    const int64_t count = order_ == Order::kDrawn ? count_ : std::ssize(rules_);
    for (int64_t i = 0; i < count; ++i) {
      const Rule& rule = rules_[order_ == Order::kDrawn ? draws.below(std::ssize(rules_)) : i];
      if (rule.kind == Kind::kIdentity) continue;
      Edit& edit = recipe.emplace_back(Edit{&rule, {}});
      for (size_t value = 0; value < rule.values.size(); ++value)
        edit.values[value] = rule.values[value].draw(draws);
      if (order_ == Order::kShuffled) std::swap(edit, recipe[draws.below(std::ssize(recipe))]);
    }
    return recipe;
  }

  static ColumnPtr run(const ArrayColumn& input, FunctionRef<Frames(size_t)> frames_of,
                       const std::vector<Recipe>& recipes, const Sampling& sampling,
                       Workspace& workspace) {
    constexpr size_t kCostInCopies = 8;
    std::vector<Extent> sources;
    std::vector<Extent> targets;
    std::vector<size_t> counts;
    RowShapes shapes;
    for (size_t row = 0; row < input.rows; ++row) {
      const Frames frames = frames_of(row);
      sampling.fill_pixel(frames.extent);  // Whether it fits must not depend on the draw.
      Extent target = frames.extent;
      for (const Edit& edit : recipes[row]) target = edit.target(target);
      Shape shape(frames.leading.begin(), frames.leading.end());
      for (const size_t size : {target.height, target.width, target.channels})
        shape.push_back(static_cast<int64_t>(size));
      if (shape.size() > input.shapes.rank() && target.channels == 1) shape.pop_back();
      shapes.append(shape);
      sources.push_back(frames.extent);
      targets.push_back(target);
      counts.push_back(target.items() == 0 ? 0 : frames.count());
    }
    ArrayBuilder output(input.dtype, Form::kArray, std::move(shapes), workspace);
    const size_t item = item_size(input.dtype);
    const auto run_frame = [&](size_t row, size_t frame) {
      run_recipe(recipes[row], input.row(row) + frame * sources[row].items() * item,
                 output.row(row) + frame * targets[row].items() * item, sources[row], sampling,
                 workspace);
    };
    for_each_frame(counts, output.bytes() * kCostInCopies, workspace, run_frame);
    return output.finish();
  }

  const Fields images_;
  const Fields masks_;
  const Seeding seeding_;
  const bool is_random_;
  const double probability_;
  const Order order_;
  const int64_t count_;
  const size_t taps_;
  const std::vector<double> fill_;
  const std::vector<double> mask_fill_;
  std::vector<Rule> rules_;
};

// The engine can do more with a stage that it knows to ignore its positions.
class FixedAugment final : public ElementStage {
 public:
  explicit FixedAugment(ElementStagePtr augment)
      : ElementStage(augment->name()), augment_(std::move(augment)) {}

  Block apply(const ColumnPtr& input, PositionSpan positions, Workspace& workspace) const override {
    return augment_->apply(input, positions, workspace);
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    return augment_->narrowed(needed);
  }

 private:
  const ElementStagePtr augment_;
};

ElementStagePtr make_augment(const Json& arguments) {
  ElementStagePtr augment = construct<Augment>(arguments);
  if (arguments.at("random").as_bool()) return augment;
  return std::make_shared<FixedAugment>(std::move(augment));
}

// field, masks, key; name, for the label; random; p, the chance that anything is done; rules;
// order, in which all rules apply, or "drawn" for `count` of them; interpolation, fill, mask_fill.
const Registration kAugment("Augment", make_augment);

}  // namespace
}  // namespace headrace::ops::augment
