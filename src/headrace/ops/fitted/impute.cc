#include <algorithm>
#include <atomic>
#include <cmath>

#include "headrace/data/convert.h"
#include "headrace/data/gather.h"
#include "headrace/ops/fitted/accumulator.h"
#include "headrace/ops/fitted/components.h"
#include "headrace/ops/registry.h"

namespace headrace::ops {
namespace {

DType common_type(DType one, DType other) {
  if (one == other) return one;
  if (is_string(one) || is_string(other))
    fail(ErrorKind::kType, "cannot mix ", dtype_name(one), " and ", dtype_name(other));
  return promote(one, other);
}

// Whether these are floats, and each that is present is NaN, as pandas has for gaps among strings.
bool holds_only_nans(const Column& column) {
  const auto* optional = column.as<OptionalColumn>();
  if (optional != nullptr && !optional->values) return false;
  const ArrayColumn& array = expect_array(optional != nullptr ? *optional->values : column);
  bool only_nans = is_float(array.dtype) && array.shapes.rank() == 0;
  std::vector<double> number;
  for (size_t row = 0; only_nans && row < array.rows; ++row) {
    read_numbers(array, row, 1, number);
    only_nans = std::isnan(number[0]) || (optional != nullptr && optional->present[row] == 0);
  }
  return only_nans;
}

// Also learns the field's type, which a None from Python does not tell.
class TypedAccumulator final : public Accumulator {
 public:
  explicit TypedAccumulator(const Json& arguments)
      : statistic_(make_accumulator(arguments.at("statistic").as_string(), arguments)) {}

  ColumnPtr prepare(const ColumnPtr& values, Workspace& workspace) const override {
    note_types(*values);
    return statistic_->prepare(values, workspace);
  }

  void add(const Column& prepared, Workspace& workspace) override {
    statistic_->add(prepared, workspace);
  }

  FittedArrays finish(Workspace& workspace) override {
    FittedArrays arrays = statistic_->finish(workspace);
    const bool has_strings = (seen_ & (bit_of(DType::kStr) | bit_of(DType::kBytes))) != 0;
    const uint32_t seen = has_strings ? seen_with_values_ : seen_;
    std::optional<DType> common;
    for (size_t bit = 0; bit < kDTypeCount; ++bit) {
      const auto dtype = static_cast<DType>(bit);
      if ((seen & bit_of(dtype)) != 0) common = common_type(common.value_or(dtype), dtype);
    }
    const std::string_view name = dtype_name(common.value_or(DType::kFloat64));
    std::ranges::copy(name,
                      arrays.add<char>("dtype", DType::kUInt8, {std::ssize(name)}, workspace));
    return arrays;
  }

 private:
  static uint32_t bit_of(DType dtype) { return 1U << static_cast<uint32_t>(dtype); }

  void note_types(const Column& column) const {
    if (const auto* mixed = column.as<MixedColumn>()) {
      for (const RowRange& entry : mixed->entries) note_types(*slice(entry.column, entry.begin, 1));
      return;
    }
    const auto* optional = column.as<OptionalColumn>();
    if (optional != nullptr && !optional->values) return;
    const uint32_t bit =
        bit_of(expect_array(optional != nullptr ? *optional->values : column).dtype);
    if ((seen_ & bit) == 0) seen_ |= bit;
    if ((seen_with_values_ & bit) == 0 && !holds_only_nans(column)) seen_with_values_ |= bit;
  }

  const AccumulatorPtr statistic_;
  mutable std::atomic<uint32_t> seen_{0};
  mutable std::atomic<uint32_t> seen_with_values_{0};
};

class Impute final : public FittedKernel {
 public:
  Impute(const Json& fitted, const Json& /*arguments*/)
      : FittedKernel(fitted),
        dtype_(parse_dtype(fitted.at("dtype").as_string())),
        stored_(parse_dtype(fitted.at("stored").as_string())),
        bytes_(std::make_shared<std::string>(fitted.at("value").as_string())) {
    if (is_string(dtype_)) return;
    numbers_.resize(bytes_->size() / item_size(stored_));
    expect_one_each(numbers_.size());
    converter(stored_, DType::kFloat64)(bytes_->data(), reinterpret_cast<char*>(numbers_.data()),
                                        numbers_.size());
  }

  ColumnPtr apply(const ColumnPtr& column, Workspace& workspace) const override {
    return map_layouts(column, [&](const ColumnPtr& alike) { return fill(alike, workspace); });
  }

 private:
  ColumnPtr fill(const ColumnPtr& column, Workspace& workspace) const {
    if (is_string(dtype_) && holds_only_nans(*column))
      return fill_exactly(missing_rows(column->rows), nullptr, dtype_, workspace);
    const auto* optional = column->as<OptionalColumn>();
    if (optional == nullptr) return transform(column, nullptr, workspace);
    const ArrayColumn* input = optional->values ? optional->values->as<ArrayColumn>() : nullptr;
    const DType dtype = input != nullptr ? common_type(input->dtype, dtype_) : dtype_;
    if (!optional->typed && dtype != dtype_) {
      // The type of a None must not depend on its neighbours.
      std::vector<RowRange> rows;
      rows.reserve(column->rows);
      for (size_t row = 0; row < column->rows; ++row)
        rows.push_back({fill(slice(column, row, 1), workspace), 0, 1});
      return gather(rows);
    }
    if (is_float(dtype)) return fill_nans(with_nans(column, workspace), dtype, workspace);
    return fill_exactly(column, input, dtype, workspace);
  }

  ColumnPtr transform(const ColumnPtr& values, const uint8_t* /*present*/,
                      Workspace& workspace) const override {
    const ArrayColumn& input = expect_array(*values);
    const DType dtype = common_type(input.dtype, dtype_);
    if (is_float(dtype)) return fill_nans(values, dtype, workspace);
    if (dtype == input.dtype) return reshaped(values, input.shapes);
    return map_items(input, dtype, workspace, converter(input.dtype, dtype));
  }

  ColumnPtr fill_nans(const ColumnPtr& values, DType dtype, Workspace& workspace) const {
    const auto change = [this](double* __restrict numbers, const Layout& layout) {
      layout.for_each([numbers, fillings = numbers_.data()](size_t item, size_t component) {
        const double filling = fillings[component];
        numbers[item] = std::isnan(numbers[item]) ? filling : numbers[item];
      });
    };
    return map_numbers(values, nullptr, dtype, workspace, change);
  }

  // Integers and strings have no NaN, and must not pass through doubles.
  ColumnPtr fill_exactly(const ColumnPtr& column, const ArrayColumn* input, DType dtype,
                         Workspace& workspace) const {
    const Shape& shape = components_.shape();
    if ((!shape.empty() && !components_.are_items()) ||
        (input != nullptr && input->shapes.rank() != shape.size())) {
      fail(ErrorKind::kValue, "a whole array is missing, and its shape is not known");
    }
    const std::vector<uint8_t>& present = column->as<OptionalColumn>()->present;
    ArrayBuilder output(dtype, shape.empty() ? Form::kScalar : Form::kArray,
                        RowShapes(column->rows, shape), workspace);
    if (is_string(dtype)) {
      for (size_t row = 0; row < column->rows; ++row) {
        *output.row_as<std::string_view>(row) =
            input != nullptr && present[row] != 0 ? input->strings(row)[0] : *bytes_;
      }
      output.column().owners = {column, bytes_};
      return output.finish();
    }
    const Converter from_filling = converter(stored_, dtype);
    const Converter from_input = converter(input != nullptr ? input->dtype : dtype, dtype);
    for (size_t row = 0; row < column->rows; ++row) {
      if (input == nullptr || present[row] == 0) {
        from_filling(bytes_->data(), output.row(row), numbers_.size());
      } else {
        from_input(input->row(row), output.row(row),
                   components_.layout(input->shapes[row]).items());
      }
    }
    return output.finish();
  }

  const DType dtype_;   // The field's, when it was fitted.
  const DType stored_;  // That of `bytes_`.
  const std::shared_ptr<const std::string> bytes_;
  std::vector<double> numbers_;
};

// statistic, the name of an accumulator, and its arguments. Adds the name of the field's dtype.
const AccumulatorRegistration kImputeFit("Impute", construct_accumulator<TypedAccumulator>);

// field, name, fitted: for each field its axis, shape, dtype, and a value of the type `stored`.
const Registration kImpute("Impute", construct_fitted<Impute>);

}  // namespace
}  // namespace headrace::ops
