#include "headrace/ops/fitted/components.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "headrace/data/convert.h"
#include "headrace/data/gather.h"

namespace headrace::ops {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// With NaN in the rows that are not `present`, unless that is empty.
ColumnPtr as_doubles(const ArrayColumn& input, std::span<const uint8_t> present,
                     Workspace& workspace) {
  ColumnPtr output =
      map_items(input, DType::kFloat64, workspace, converter(input.dtype, DType::kFloat64));
  auto* next = reinterpret_cast<double*>(const_cast<char*>(output->as<ArrayColumn>()->row(0)));
  for (size_t row = 0; row < present.size(); ++row) {
    for (const double* end = next + input.shapes.items(row); next != end; ++next)
      *next = present[row] != 0 ? *next : kNaN;
  }
  return output;
}

}  // namespace

Components::Components(const Json& arguments) : are_items_(arguments.at("axis").is_null()) {
  if (!are_items_ && !arguments.at("axis").as_list().empty())
    axis_ = arguments.at("axis").as_list()[0].as_int();
  if (const Json* shape = arguments.find("shape")) shape_ = parse_shape(*shape);
}

size_t Components::distinct_values() const {
  constexpr size_t kForAll = size_t{1} << 23;
  return std::clamp<size_t>(kForAll / std::max<size_t>(1, count()), 1 << 10, 1 << 18);
}

ShapeView Components::within(ShapeView array) const {
  if (are_items_) return array;
  if (!axis_) return array.first(0);
  const auto rank = std::ssize(array);
  if (*axis_ < -rank || *axis_ >= rank)
    fail(ErrorKind::kValue, "an array of shape ", describe_shape(array), " has no axis ", *axis_);
  return array.subspan(*axis_ < 0 ? *axis_ + rank : *axis_, 1);
}

void Components::settle(ShapeView components) {
  if (!shape_) shape_.emplace(components.begin(), components.end());
  if (!std::ranges::equal(components, *shape_)) fail_unlike(components);
}

Layout Components::layout(ShapeView array) const {
  ShapeView own = within(array);
  if (shape_) {
    const ShapeView last = own.last(std::min(own.size(), shape_->size()));
    if (!std::ranges::equal(last, *shape_)) fail_unlike(own);
    own = last;
  }
  const auto before = static_cast<size_t>(own.data() - array.data());
  return {item_count(array.first(before)), item_count(own),
          item_count(array.subspan(before + own.size()))};
}

void Components::fail_unlike(ShapeView components) const {
  if (axis_) {
    fail(ErrorKind::kValue, "expected a size of ", count(), " along axis ", *axis_, ", not ",
         components[0]);
  }
  fail(ErrorKind::kValue, "expected the shape ", describe_shape(*shape_), ", not ",
       describe_shape(components), "; for arrays of several shapes, fit with `axis`");
}

void Components::fail_empty(size_t component) const {
  fail(ErrorKind::kValue, "there is nothing to fit on: every value",
       shape_ && !shape_->empty() ? concat(" of component ", component) : "", " is missing");
}

void for_each_run(const ArrayColumn& array, size_t begin, size_t end,
                  FunctionRef<void(size_t, size_t)> visit) {
  constexpr size_t kItemsInCache = 2048;
  const size_t most = array.dense() ? 1 + kItemsInCache / (1 + array.shapes.items(0)) : 1;
  for (size_t row = begin; row < end; row += most) visit(row, std::min(most, end - row));
}

void read_numbers(const ArrayColumn& array, size_t row, size_t count,
                  std::vector<double>& numbers) {
  numbers.resize(count * array.shapes.items(row));
  converter(array.dtype, DType::kFloat64)(array.row(row), reinterpret_cast<char*>(numbers.data()),
                                          numbers.size());
}

void refuse_infinity(std::span<const double> numbers) {
  if (std::ranges::any_of(numbers, [](double number) { return std::isinf(number); }))
    fail(ErrorKind::kValue, "cannot fit on an infinite value");
}

void for_each_present_run(const Column& column,
                          FunctionRef<void(const ArrayColumn&, size_t, size_t)> visit) {
  const auto* optional = column.as<OptionalColumn>();
  if (optional != nullptr && !optional->values) return;
  const ArrayColumn& array = expect_array(optional != nullptr ? *optional->values : column);
  for (size_t begin = 0, end = 0; begin < column.rows; begin = end + 1) {
    end = optional != nullptr ? begin : column.rows;
    while (optional != nullptr && end < column.rows && optional->present[end] != 0) ++end;
    for_each_run(array, begin, end, [&](size_t row, size_t count) { visit(array, row, count); });
  }
}

ColumnPtr finite_doubles(const ColumnPtr& column, Workspace& workspace) {
  MaybeValues maybe = read_values(column, workspace);
  if (!maybe.values) return missing_rows(column->rows);
  const ArrayColumn& input = *maybe.values->as<ArrayColumn>();
  const ColumnPtr output = as_doubles(input, maybe.present, workspace);
  if (is_float(input.dtype)) {
    const char* first = output->as<ArrayColumn>()->row(0);
    refuse_infinity({reinterpret_cast<const double*>(first), input.shapes.total_items()});
  }
  // NaN says as much, but the shape of an array's placeholder means nothing.
  return input.shapes.rank() == 0 ? output : with_presence(output, std::move(maybe.present));
}

std::vector<double> parse_numbers(const Json& list) {
  std::vector<double> numbers;
  for (const Json& number : list.as_list()) numbers.push_back(number.as_number());
  return numbers;
}

void FittedKernel::expect_one_each(size_t count) const {
  if (count != components_.count())
    fail(ErrorKind::kValue, "expected a fitted value for each component");
}

ColumnPtr FittedKernel::map_numbers(const ColumnPtr& values, const uint8_t* present, DType dtype,
                                    Workspace& workspace,
                                    FunctionRef<void(double*, const Layout&)> change) const {
  const Converter narrow = converter(DType::kFloat64, dtype);
  // Scalars that lie apart, as shuffled ones do, cost less to bring together than to take singly.
  const ColumnPtr together =
      expect_array(*values).shapes.rank() == 0 ? packed(values, workspace) : values;
  const ArrayColumn& input = *together->as<ArrayColumn>();
  ArrayBuilder output(dtype, result_form(input, input.shapes.rank()), input.shapes, workspace);
  workspace.parallel_for(input.rows, output.bytes(), [&](size_t begin, size_t end) {
    std::vector<double> numbers;
    for_each_run(input, begin, end, [&](size_t row, size_t count) {
      read_numbers(input, row, count, numbers);
      if (present == nullptr || std::memchr(present + row, 1, count) != nullptr) {
        Layout layout = components_.layout(input.shapes[row]);
        layout.outer *= count;
        change(numbers.data(), layout);
      }
      narrow(reinterpret_cast<const char*>(numbers.data()), output.row(row), numbers.size());
    });
  });
  return output.finish();
}

ColumnPtr FittedKernel::with_nans(const ColumnPtr& column, Workspace& workspace) const {
  const auto* optional = column->as<OptionalColumn>();
  if (optional == nullptr) return column;
  const ArrayColumn* input = optional->values ? optional->values->as<ArrayColumn>() : nullptr;
  const Shape& shape = components_.shape();
  const size_t rank = input != nullptr ? input->shapes.rank() : shape.size();
  if (rank > 0 && (!components_.are_items() || rank != shape.size()))
    fail(ErrorKind::kValue, "a whole array is missing, and its shape is not known");
  if (input != nullptr && rank == 0 && shape.empty())
    return as_doubles(*input, optional->present, workspace);
  ArrayBuilder nans(DType::kFloat64, shape.empty() ? Form::kScalar : Form::kArray,
                    RowShapes(1, shape), workspace);
  std::fill_n(nans.row_as<double>(0), components_.count(), kNaN);
  std::vector<RowRange> rows(column->rows, {nans.finish(), 0, 1});
  if (input != nullptr) {
    if (rank == 0) components_.layout({});  // Throws, since arrays were fitted.
    const ColumnPtr doubles = as_doubles(*input, {}, workspace);
    for (size_t row = 0; row < rows.size(); ++row) {
      if (optional->present[row] != 0) rows[row] = {doubles, row, 1};
    }
  }
  return gather(rows);
}

}  // namespace headrace::ops
