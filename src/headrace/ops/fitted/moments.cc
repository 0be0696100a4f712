#include <algorithm>
#include <cmath>
#include <limits>

#include "headrace/ops/fitted/accumulator.h"
#include "headrace/ops/fitted/components.h"

namespace headrace::ops {
namespace {

// The mean is kept as a distance from some value of the data, so a huge offset costs no digits.
struct Moments {
  void merge(const Moments& other) {
    if (other.count == 0) return;
    if (count == 0) {
      *this = other;
      return;
    }
    const double distance = (other.origin - origin) + other.mean - mean;
    const double share = other.count / (count + other.count);
    mean += distance * share;
    squares += other.squares + distance * distance * (count * share);
    count += other.count;
    least = std::min(least, other.least);
    greatest = std::max(greatest, other.greatest);
  }

  double count = 0;
  double origin = 0;
  double mean = 0;
  double squares = 0;  // Of the distances from the mean, summed.
  double least = std::numeric_limits<double>::infinity();
  double greatest = -std::numeric_limits<double>::infinity();
};

constexpr int64_t kDoublesInMoments = sizeof(Moments) / sizeof(double);

Moments moments_of(const double* numbers, const Layout& layout, size_t component) {
  const auto for_each_present = [&](const auto& visit) {
    for (size_t outer = 0; outer < layout.outer; ++outer) {
      const double* run = numbers + (outer * layout.components + component) * layout.inner;
      for (size_t i = 0; i < layout.inner; ++i) {
        if (!std::isnan(run[i])) visit(run[i]);
      }
    }
  };
  Moments moments;
  double sum = 0;
  for_each_present([&](double number) {
    moments.count += 1;
    sum += number;
    moments.least = std::min(moments.least, number);
    moments.greatest = std::max(moments.greatest, number);
  });
  if (moments.count == 0) return moments;
  refuse_infinity(std::array{moments.least, moments.greatest});
  moments.origin = std::clamp(sum / moments.count, moments.least, moments.greatest);
  double drift = 0;
  for_each_present([&](double number) {
    const double distance = number - moments.origin;
    drift += distance;
    moments.squares += distance * distance;
  });
  moments.mean = drift / moments.count;
  moments.squares = std::max(0.0, moments.squares - drift * moments.mean);
  return moments;
}

// Along an axis, each row is summed up ahead of time, so the work on large arrays is parallel.
class MomentAccumulator final : public Accumulator {
 public:
  explicit MomentAccumulator(const Json& arguments) : rule_(arguments), components_(arguments) {}

  ColumnPtr prepare(const ColumnPtr& values, Workspace& workspace) const override {
    if (rule_.are_items()) return finite_doubles(values, workspace);
    MaybeValues maybe = read_values(values, workspace);
    if (!maybe.values) return missing_rows(values->rows);
    const ArrayColumn& input = *maybe.values->as<ArrayColumn>();
    const auto summed_up = [this](ShapeView array, Shape& shape) {
      const ShapeView own = rule_.within(array);
      shape.assign(own.begin(), own.end());
      shape.push_back(kDoublesInMoments);
    };
    ArrayBuilder output(DType::kFloat64, Form::kArray, input.shapes.map(summed_up), workspace);
    std::vector<double> numbers;
    for (size_t row = 0; row < input.rows; ++row) {
      if (!maybe.has(row)) continue;
      const Layout layout = rule_.layout(input.shapes[row]);
      read_numbers(input, row, 1, numbers);
      for (size_t component = 0; component < layout.components; ++component)
        output.row_as<Moments>(row)[component] = moments_of(numbers.data(), layout, component);
    }
    return with_presence(output.finish(), std::move(maybe.present));
  }

  void add(const Column& prepared, Workspace& /*workspace*/) override {
    for_each_present_run(prepared, [this](const ArrayColumn& input, size_t row, size_t count) {
      const ShapeView shape = input.shapes[row];
      components_.settle(rule_.are_items() ? shape : shape.first(shape.size() - 1));
      totals_.resize(components_.count());
      if (rule_.are_items()) {
        merge(reinterpret_cast<const double*>(input.row(row)), count, [](double number) {
          return Moments{std::isnan(number) ? 0.0 : 1.0, number, 0, 0, number, number};
        });
      } else {
        merge(reinterpret_cast<const Moments*>(input.row(row)), count, std::identity());
      }
    });
  }

  FittedArrays finish(Workspace& workspace) override {
    for (size_t component = 0; component < totals_.size(); ++component) {
      if (totals_[component].count == 0) components_.fail_empty(component);
    }
    FittedArrays arrays;
    const auto add = [&](const char* name, const auto& read) {
      std::ranges::transform(
          totals_, arrays.add<double>(name, DType::kFloat64, components_.shape(), workspace), read);
    };
    add("count", &Moments::count);
    add("mean", [](const Moments& each) { return each.origin + each.mean; });
    add("variance", [](const Moments& each) { return each.squares / each.count; });
    add("min", &Moments::least);
    add("max", &Moments::greatest);
    return arrays;
  }

 private:
  template <class Item, class ToMoments>
  void merge(const Item* items, size_t rows, const ToMoments& to_moments) {
    for (size_t component = 0; component < totals_.size(); ++component) {
      Moments total = totals_[component];  // A copy can stay in registers.
      for (size_t row = 0; row < rows; ++row)
        total.merge(to_moments(items[row * totals_.size() + component]));
      totals_[component] = total;
    }
  }

  const Components rule_;  // For prepare(), which runs beside add().
  Components components_;
  std::vector<Moments> totals_;
};

// axis. Gives each component's count, mean, variance, min and max.
const AccumulatorRegistration kMoments("Moments", construct_accumulator<MomentAccumulator>);

}  // namespace
}  // namespace headrace::ops
