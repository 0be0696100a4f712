#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/base/json.h"
#include "headrace/ops/value_operator.h"

// A component is a part of an array that has statistics of its own.
namespace headrace::ops {

// An array taken as one of the shape (outer, components, inner).
struct Layout {
  // Calls `visit(item, component)` for each item in turn.
  template <class Visit>
  void for_each(const Visit& visit) const {
    if (components == 1) {
      for (size_t item = 0; item < outer * inner; ++item) visit(item, 0);
      return;
    }
    for (size_t start = 0; start < outer * components * inner; start += components * inner) {
      if (inner == 1) {
        for (size_t component = 0; component < components; ++component)
          visit(start + component, component);
        continue;
      }
      for (size_t component = 0; component < components; ++component) {
        for (size_t i = 0; i < inner; ++i) visit(start + component * inner + i, component);
      }
    }
  }

  size_t items() const { return outer * components * inner; }

  size_t outer;
  size_t components;
  size_t inner;
};

class Components {
 public:
  // "axis" is null to make each item a component, or lists the one axis that they lie along, or
  // none. "shape" is theirs, if it is known.
  explicit Components(const Json& arguments);

  bool are_items() const { return are_items_; }
  size_t count() const { return item_count(shape()); }

  // Throws if it is not known, since every value was missing.
  const Shape& shape() const {
    if (!shape_) fail_empty(0);
    return *shape_;
  }

  // How many distinct values each may count exactly. Many components share a fixed amount.
  size_t distinct_values() const;

  // The part of an array's shape that is its components'.
  ShapeView within(ShapeView array) const;

  // Takes the shape from the first call, and throws if a later one has another.
  void settle(ShapeView components);

  // If each item is a component, further axes in front are those of a batch.
  Layout layout(ShapeView array) const;

  // Throws the error of a component that had only missing values.
  [[noreturn]] void fail_empty(size_t component) const;

 private:
  [[noreturn]] void fail_unlike(ShapeView components) const;

  bool are_items_;
  std::optional<int64_t> axis_;
  std::optional<Shape> shape_;
};

// Calls `visit(row, count)` for runs of rows that have one shape and lie back to back.
void for_each_run(const ArrayColumn& array, size_t begin, size_t end,
                  FunctionRef<void(size_t, size_t)> visit);

// The numbers of such a run, in `numbers`.
void read_numbers(const ArrayColumn& array, size_t row, size_t count, std::vector<double>& numbers);

// The same for the rows that are present in a plain or optional column.
void for_each_present_run(const Column& column,
                          FunctionRef<void(const ArrayColumn&, size_t, size_t)> visit);

void refuse_infinity(std::span<const double> numbers);

// Numbers of any type as float64, aligned and back to back. They may be NaN or missing, but not
// infinite.
ColumnPtr finite_doubles(const ColumnPtr& column, Workspace& workspace);

std::vector<double> parse_numbers(const Json& list);

// What a fitted operator does to one field.
class FittedKernel : public ValueKernel {
 protected:
  explicit FittedKernel(const Json& fitted) : components_(fitted) {}

  // Throws unless there are `count` components.
  void expect_one_each(size_t count) const;

  // Makes an array of `dtype` from what `change` leaves of the input's numbers.
  ColumnPtr map_numbers(const ColumnPtr& values, const uint8_t* present, DType dtype,
                        Workspace& workspace,
                        FunctionRef<void(double*, const Layout&)> change) const;

  // The arrays of a plain or optional column, with NaN for what is missing.
  ColumnPtr with_nans(const ColumnPtr& column, Workspace& workspace) const;

  const Components components_;
};

// "fitted" lists the arguments of each field's Kernel, which also gets the operator's own.
template <class Kernel>
ElementStagePtr construct_fitted(const Json& arguments) {
  std::vector<ValueKernelPtr> kernels;
  for (const Json& fitted : arguments.at("fitted").as_list())
    kernels.push_back(std::make_shared<Kernel>(fitted, arguments));
  return make_value_stage(arguments.at("name").as_string(), Fields(arguments), std::move(kernels));
}

}  // namespace headrace::ops
