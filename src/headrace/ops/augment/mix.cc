#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "headrace/data/convert.h"
#include "headrace/ops/augment/filter_kernels.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/random_stage.h"

namespace headrace::ops::augment {
namespace {

// The logarithm of a gamma variate, which for a small `shape` would itself underflow. It is one of
// shape + 1 by Marsaglia and Tsang's method, times a uniform variate to the power of 1 / shape.
double draw_log_gamma(double shape, Draws& draws) {
  const auto log_uniform = [&] { return std::log(1 - draws.uniform()); };
  const double d = shape + 2.0 / 3;
  while (true) {
    const double radius = std::sqrt(-2 * log_uniform());
    const double normal = radius * std::cos(2 * std::numbers::pi * draws.uniform());
    const double cube = std::pow(1 + normal / std::sqrt(9 * d), 3);
    if (cube > 0 && log_uniform() < normal * normal / 2 + d * (1 - cube + std::log(cube)))
      return std::log(d * cube) + log_uniform() / shape;
  }
}

double draw_beta(double alpha, Draws& draws) {
  const double first = draw_log_gamma(alpha, draws);
  return 1 / (1 + std::exp(draw_log_gamma(alpha, draws) - first));
}

// MixUp and CutMix. Each row is a batch, whose members are mixed with the one before them.
class BatchMixer final : public RandomStage {
 public:
  BatchMixer(const Json& arguments, bool cuts)
      : RandomStage(Fields(arguments).label(cuts ? "CutMix" : "MixUp")),
        images_(arguments),
        masks_(mask_fields(arguments, images_)),
        labels_(one_field(arguments.at("labels").as_string())),
        seeding_(arguments),
        cuts_(cuts),
        channels_first_(cuts && parse_layout(arguments)),
        alpha_(arguments.at("alpha").as_number()),
        classes_(arguments.at("num_classes").is_null() ? 0 : arguments.at("num_classes").as_int()) {
    if (!(alpha_ >= 1e-6 && alpha_ <= 1e6))
      fail(ErrorKind::kValue, "`alpha` must be between 1e-6 and 1e6");
    if (images_.from.empty())
      fail(ErrorKind::kValue, "`field` must be a key, since the batch holds labels too");
    for (const auto* keys : {&images_.from, &images_.to, &masks_.from}) {
      if (std::ranges::count(*keys, labels_.from[0]) > 0)
        fail(ErrorKind::kValue, quote(labels_.from[0]), " cannot be both pixels and labels");
    }
  }

  Block apply(const ColumnPtr& input, PositionSpan positions, Workspace& workspace) const override {
    std::vector<Mixture> mixtures;  // Drawn for the first field.
    ColumnPtr output = images_.apply(input, workspace, [&](const ColumnPtr& values) {
      const ArrayColumn& images = expect_pixels(*values);
      for (size_t row = mixtures.size(); row < images.rows; ++row)
        mixtures.push_back(draw(images.shapes[row], seeding_.at(positions[row])));
      return mix_pixels(images, mixtures, false, workspace);
    });
    if (!masks_.from.empty()) {
      output = masks_.apply(output, workspace, [&](const ColumnPtr& values) {
        return mix_pixels(*values->as<ArrayColumn>(), mixtures, true, workspace);
      });
    }
    const auto mix_each = [&](const ColumnPtr& values) {
      return mix_labels(*values->as<ArrayColumn>(), mixtures, workspace);
    };
    return {labels_.apply(output, workspace, mix_each), {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    labels_.narrow(needed);
    if (!masks_.from.empty()) masks_.narrow(needed);
    images_.narrow(needed);
    return nullptr;
  }

 private:
  struct Mixture {
    size_t members;
    double weight;  // Of a member's own pixels and label.
    Frames frames;
    Box box;
  };

  Mixture draw(ShapeView shape, Draws draws) const {
    if (shape.size() < (cuts_ ? 3 : 1))
      fail(ErrorKind::kValue, "expected a batch, not the shape ", describe_shape(shape));
    Mixture mixture{static_cast<size_t>(shape[0]), draw_beta(alpha_, draws), {}, {}};
    if (!cuts_) return mixture;
    mixture.frames = image_frames(shape.subspan(1), channels_first_);
    const double reach = std::sqrt(1 - mixture.weight) / 2;
    const auto cut = [&](size_t side, size_t& start, size_t& length) {
      const auto middle = static_cast<size_t>(draws.below(static_cast<int64_t>(side)));
      const auto half = static_cast<size_t>(reach * static_cast<double>(side));
      start = middle - std::min(middle, half);
      length = std::min(side, middle + half) - start;
    };
    const Extent& extent = mixture.frames.extent;
    Box& box = mixture.box;
    cut(extent.width, box.left, box.width);
    cut(extent.height, box.top, box.height);
    mixture.weight =
        1 - static_cast<double>(box.width * box.height) / static_cast<double>(extent.pixels());
    return mixture;
  }

  static void check_members(ShapeView shape, const Mixture& mixture) {
    if (shape.empty() || static_cast<size_t>(shape[0]) != mixture.members) {
      fail(ErrorKind::kValue, "expected a batch of ", mixture.members, " like the images, not the ",
           "shape ", describe_shape(shape));
    }
  }

  Frames member_frames(ShapeView shape, const Mixture& mixture, bool is_mask) const {
    if (is_mask) return mask_frames(shape.subspan(1), mixture.frames);
    const Frames frames = image_frames(shape.subspan(1), channels_first_);
    if (frames.extent.height != mixture.frames.extent.height ||
        frames.extent.width != mixture.frames.extent.width) {
      fail(ErrorKind::kValue, "the shape ", describe_shape(shape),
           " has another height or width than the first field");
    }
    return frames;
  }

  ColumnPtr mix_pixels(const ArrayColumn& input, const std::vector<Mixture>& mixtures, bool is_mask,
                       Workspace& workspace) const {
    if (is_string(input.dtype)) fail(ErrorKind::kType, "expected numbers, not ", describe(input));
    std::vector<size_t> counts;
    for (size_t row = 0; row < input.rows; ++row) {
      check_members(input.shapes[row], mixtures[row]);
      counts.push_back(input.shapes.items(row) == 0 ? 0 : mixtures[row].members);
    }
    ArrayBuilder output(input.dtype, Form::kArray, input.shapes, workspace);
    const size_t item = item_size(input.dtype);
    for_each_frame(counts, output.bytes(), workspace, [&](size_t row, size_t member) {
      const Mixture& mixture = mixtures[row];
      const size_t bytes = input.row_bytes(row) / mixture.members;
      const char* own = input.row(row) + member * bytes;
      const char* other = input.row(row) + (member + mixture.members - 1) % mixture.members * bytes;
      char* to = output.row(row) + member * bytes;
      if (!cuts_) return mix(input.dtype, own, other, to, bytes / item, mixture.weight);
      const Extent extent = member_frames(input.shapes[row], mixture, is_mask).extent;
      std::memcpy(to, own, bytes);
      for (size_t start = 0; start < bytes; start += extent.items() * item) {
        const auto paste = [&](size_t offset, size_t items, size_t /*channel*/) {
          std::memcpy(to + start + offset * item, other + start + offset * item, items * item);
        };
        for_each_run(mixture.box, extent, channels_first_ && !is_mask, paste);
      }
    });
    return output.finish();
  }

  ColumnPtr mix_labels(const ArrayColumn& labels, const std::vector<Mixture>& mixtures,
                       Workspace& workspace) const {
    const bool are_classes = labels.shapes.rank() == 1 && is_integer(labels.dtype);
    if (!are_classes && (labels.shapes.rank() != 2 || is_string(labels.dtype))) {
      fail(ErrorKind::kValue, "expected a batch of integers or of probability vectors, not ",
           describe(labels), " of shape ", describe_shape(labels.shapes[0]));
    }
    if (are_classes && classes_ <= 0)
      fail(ErrorKind::kValue, "`num_classes` is needed for labels that are integers");
    const auto as_vectors = [&](ShapeView from, Shape& to) {
      to = {from[0], are_classes ? classes_ : from[1]};
      if (classes_ > 0 && to[1] != classes_)
        fail(ErrorKind::kValue, "`num_classes` is ", classes_, ", but the labels have ", to[1]);
    };
    ArrayBuilder output(DType::kFloat32, Form::kArray, labels.shapes.map(as_vectors), workspace);
    for (size_t row = 0; row < labels.rows; ++row) {
      check_members(labels.shapes[row], mixtures[row]);
      const size_t members = mixtures[row].members;
      const auto width = static_cast<size_t>(output.column().shapes[row][1]);
      const std::vector<float> vectors = label_vectors(labels, row, members, width);
      const auto at = [&](size_t member) {
        return reinterpret_cast<const char*>(vectors.data() + member % members * width);
      };
      for (size_t member = 0; member < members; ++member) {
        mix(DType::kFloat32, at(member), at(member + members - 1),
            output.row(row) + member * width * sizeof(float), width, mixtures[row].weight);
      }
    }
    return output.finish();
  }

  std::vector<float> label_vectors(const ArrayColumn& labels, size_t row, size_t members,
                                   size_t width) const {
    std::vector<float> vectors(members * width);
    if (labels.shapes.rank() == 2) {
      converter(labels.dtype, DType::kFloat32)(
          labels.row(row), reinterpret_cast<char*>(vectors.data()), vectors.size());
      return vectors;
    }
    std::vector<int64_t> classes(members);
    converter(labels.dtype, DType::kInt64)(labels.row(row), reinterpret_cast<char*>(classes.data()),
                                           members);
    for (size_t member = 0; member < members; ++member) {
      if (classes[member] < 0 || classes[member] >= classes_)
        fail(ErrorKind::kValue, "class ", classes[member], " is not in 0..", classes_ - 1);
      vectors[member * width + classes[member]] = 1;
    }
    return vectors;
  }

  const Fields images_;
  const Fields masks_;
  const Fields labels_;
  const Seeding seeding_;
  const bool cuts_;
  const bool channels_first_;
  const double alpha_;
  const int64_t classes_;
};

template <bool kCuts>
ElementStagePtr make_mixer(const Json& arguments) {
  return std::make_shared<BatchMixer>(arguments, kCuts);
}

// field, key, labels, alpha, num_classes; for CutMix also masks and layout.
const Registration kMixUp("MixUp", make_mixer<false>);
const Registration kCutMix("CutMix", make_mixer<true>);

}  // namespace
}  // namespace headrace::ops::augment
