#include <algorithm>
#include <cmath>

#include "headrace/ops/fitted/components.h"
#include "headrace/ops/registry.h"

namespace headrace::ops {
namespace {

// Takes `shift` to `low`, and `shift + scale` to `high`. Floats keep their type; all else becomes
// float32.
class Rescale final : public FittedKernel {
 public:
  Rescale(const Json& fitted, const Json& arguments)
      : FittedKernel(fitted),
        shifts_(parse_numbers(fitted.at("shift"))),
        scales_(parse_numbers(fitted.at("scale"))),
        low_(arguments.at("low").as_number()),
        high_(arguments.at("high").as_number()),
        clips_(arguments.at("clip").as_bool()) {
    expect_one_each(shifts_.size());
    expect_one_each(scales_.size());
  }

 private:
  ColumnPtr transform(const ColumnPtr& values, const uint8_t* present,
                      Workspace& workspace) const override {
    const auto change = [this](double* __restrict numbers, const Layout& layout) {
      layout.for_each([numbers, shifts = shifts_.data(), scales = scales_.data(), low = low_,
                       width = high_ - low_](size_t item, size_t component) {
        numbers[item] = (numbers[item] - shifts[component]) / scales[component] * width + low;
      });
      if (!clips_) return;
      for (double& number : std::span(numbers, layout.items()))
        number = std::clamp(number, low_, high_);
    };
    const DType given = values->as<ArrayColumn>()->dtype;
    return map_numbers(values, present, is_float(given) ? given : DType::kFloat32, workspace,
                       change);
  }

  const std::vector<double> shifts_;
  const std::vector<double> scales_;
  const double low_;
  const double high_;
  const bool clips_;
};

// A binary search without branches, which the data would defeat.
size_t count_at_or_below(const std::vector<double>& boundaries, double number) {
  if (boundaries.empty()) return 0;
  size_t first = 0;
  for (size_t count = boundaries.size(); count > 1; count -= count / 2)
    first += count / 2 * static_cast<size_t>(boundaries[first + count / 2 - 1] <= number);
  return first + static_cast<size_t>(boundaries[first] <= number);
}

class Bucketize final : public FittedKernel {
 public:
  Bucketize(const Json& fitted, const Json& arguments)
      : FittedKernel(fitted), bins_(arguments.at("bins").as_number()) {
    for (const Json& list : fitted.at("boundaries").as_list())
      boundaries_.push_back(parse_numbers(list));
    expect_one_each(boundaries_.size());
  }

  ColumnPtr apply(const ColumnPtr& column, Workspace& workspace) const override {
    return map_layouts(column, [&](const ColumnPtr& alike) {
      return transform(with_nans(alike, workspace), nullptr, workspace);
    });
  }

 private:
  ColumnPtr transform(const ColumnPtr& values, const uint8_t* present,
                      Workspace& workspace) const override {
    const auto change = [this](double* numbers, const Layout& layout) {
      layout.for_each([&](size_t item, size_t component) {
        const size_t bucket = count_at_or_below(boundaries_[component], numbers[item]);
        numbers[item] = std::isnan(numbers[item]) ? bins_ : static_cast<int32_t>(bucket);
      });
    };
    return map_numbers(values, present, DType::kInt64, workspace, change);
  }

  const double bins_;
  std::vector<std::vector<double>> boundaries_;
};

// field, name, low, high, clip, fitted: for each field its axis, shape, shift and scale.
const Registration kRescale("Rescale", construct_fitted<Rescale>);

// field, name, bins, fitted: for each field its axis, shape, and each component's boundaries.
const Registration kBucketize("Bucketize", construct_fitted<Bucketize>);

}  // namespace
}  // namespace headrace::ops
