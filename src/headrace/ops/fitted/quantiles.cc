#include <algorithm>
#include <cmath>

#include "headrace/ops/fitted/accumulator.h"
#include "headrace/ops/fitted/components.h"
#include "headrace/ops/fitted/distribution.h"

namespace headrace::ops {
namespace {

class QuantileAccumulator final : public Accumulator {
 public:
  explicit QuantileAccumulator(const Json& arguments)
      : components_(arguments), shares_(parse_numbers(arguments.at("shares"))) {}

  ColumnPtr prepare(const ColumnPtr& values, Workspace& workspace) const override {
    return finite_doubles(values, workspace);
  }

  void add(const Column& prepared, Workspace& workspace) override {
    for_each_present_run(prepared, [&](const ArrayColumn& input, size_t row, size_t /*count*/) {
      components_.settle(components_.within(input.shapes[row]));
      if (distributions_.empty())
        distributions_.resize(components_.count(), Distribution(components_.distinct_values()));
    });
    const auto add_components = [&](size_t begin, size_t end) {
      for_each_present_run(prepared, [&](const ArrayColumn& input, size_t row, size_t count) {
        const Layout layout = components_.layout(input.shapes[row]);
        const auto* numbers = reinterpret_cast<const double*>(input.row(row));
        for (size_t outer = 0; outer < layout.outer * count; ++outer) {
          for (size_t component = begin; component < end; ++component) {
            const double* run = numbers + (outer * layout.components + component) * layout.inner;
            for (const double number : std::span(run, layout.inner)) {
              if (!std::isnan(number)) distributions_[component].add(number);
            }
          }
        }
      });
    };
    workspace.parallel_for(distributions_.size(), kEffortOfFitting * payload_bytes(prepared),
                           add_components);
  }

  FittedArrays finish(Workspace& workspace) override {
    Shape shape = components_.shape();
    shape.push_back(std::ssize(shares_));
    FittedArrays arrays;
    auto* quantiles = arrays.add<double>("quantiles", DType::kFloat64, shape, workspace);
    for (size_t component = 0; component < distributions_.size(); ++component) {
      Distribution distribution = std::move(distributions_[component]);
      distribution.finish();
      if (distribution.size() == 0) components_.fail_empty(component);
      for (const double share : shares_) *quantiles++ = distribution.quantile(share);
    }
    return arrays;
  }

 private:
  Components components_;
  const std::vector<double> shares_;
  std::vector<Distribution> distributions_;
};

// axis, shares. Gives each component's quantiles at those shares, along a last axis.
const AccumulatorRegistration kQuantiles("Quantiles", construct_accumulator<QuantileAccumulator>);

}  // namespace
}  // namespace headrace::ops
