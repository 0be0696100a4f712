#include <algorithm>
#include <array>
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

// Replaces each number with its count of boundaries at or below it. The searches have no branches,
// which the data would defeat, and several advance together so that their loads overlap.
void find_buckets(const std::vector<double>& boundaries, double missing, double* numbers,
                  size_t count, size_t stride) {
  constexpr size_t kTogether = 8;
  for (size_t done = 0; done < count; done += kTogether) {
    std::array<double, kTogether> sought{};
    std::array<uint32_t, kTogether> found{};
    for (size_t i = 0; i < kTogether; ++i)
      sought[i] = numbers[std::min(done + i, count - 1) * stride];
    for (auto left = static_cast<uint32_t>(boundaries.size() + 1); left > 1; left -= left / 2) {
#pragma GCC unroll 8
      for (size_t i = 0; i < kTogether; ++i) {
        const auto is_beyond =
            static_cast<uint32_t>(boundaries[found[i] + left / 2 - 1] <= sought[i]);
        found[i] += (left / 2) & -is_beyond;
      }
    }
    for (size_t i = 0; i < std::min(kTogether, count - done); ++i)
      numbers[(done + i) * stride] = std::isnan(sought[i]) ? missing : found[i];
  }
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
      const auto [outer, components, inner] = layout;
      for (size_t component = 0; component < components; ++component) {
        const std::vector<double>& boundaries = boundaries_[component];
        double* first = numbers + component * inner;
        if (inner == 1) find_buckets(boundaries, bins_, first, outer, components);
        for (size_t run = 0; inner > 1 && run < outer; ++run)
          find_buckets(boundaries, bins_, first + run * components * inner, inner, 1);
      }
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
