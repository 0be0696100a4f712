#include <algorithm>

#include "headrace/base/bytes.h"
#include "headrace/data/gather.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/table/items.h"
#include "headrace/ops/tensor/padding_item.h"

namespace headrace::ops {
namespace {

// Without its sign, a NaN's bits are greater than these.
uint64_t infinity_bits(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return 0x7c00;
    case DType::kBFloat16: return 0x7f80;
    case DType::kFloat32: return 0x7f800000;
    default: return 0x7ff0000000000000;
  }
}

// Which items are missing is anybody's guess, so none of these loops has a branch.
template <class T>
void fill_items(std::span<const T> from, const uint8_t* present, T value, DType dtype,
                T* __restrict to) {
  if constexpr (std::is_integral_v<T>) {
    if (!is_float(dtype)) {
      for (size_t i = 0; i < from.size(); ++i)
        to[i] = static_cast<T>(value ^ ((from[i] ^ value) & -T{present[i]}));
      return;
    }
    const auto infinity = static_cast<T>(infinity_bits(dtype));
    for (size_t i = 0; i < from.size(); ++i) {
      const bool is_number = static_cast<T>(from[i] & static_cast<T>(~T{0}) >> 1) <= infinity;
      const auto kept = static_cast<T>(-T{is_number} & -T{present == nullptr || present[i] != 0});
      to[i] = (from[i] & kept) | (value & ~kept);
    }
  } else {
    for (size_t i = 0; i < from.size(); ++i) {
      const std::array choices = {&std::as_const(value), &from[i]};
      to[i] = *choices[present[i]];
    }
  }
}

class FillMissing final : public ValueKernel {
 public:
  static constexpr std::string_view kName = "FillMissing";

  explicit FillMissing(const Json& arguments)
      : value_(std::make_shared<Json>(arguments.at("value"))),
        own_(parse_dtype(arguments.at("dtype").as_string())) {}

  ColumnPtr apply(const ColumnPtr& column, Workspace& workspace) const override {
    return map_layouts(column, [&](const ColumnPtr& alike) {
      const auto* optional = alike->as<OptionalColumn>();
      if (optional == nullptr) return transform(alike, nullptr, workspace);
      if (!optional->values) return own_values(alike->rows, workspace);
      ColumnPtr filled = transform(optional->values, optional->present.data(), workspace);
      const ArrayColumn& array = *filled->as<ArrayColumn>();
      if (optional->typed || (array.dtype == own_ && array.form == Form::kScalar)) return filled;
      // Alone in a block, a None could not take its neighbours' type, so it never does.
      const ColumnPtr own = own_values(1, workspace);
      std::vector<RowRange> rows;
      rows.reserve(alike->rows);
      for (size_t row = 0; row < alike->rows; ++row)
        rows.push_back(optional->present[row] ? RowRange{filled, row, 1} : RowRange{own, 0, 1});
      return gather(rows);
    });
  }

 private:
  ColumnPtr transform(const ColumnPtr& values, const uint8_t* present,
                      Workspace& workspace) const override {
    const ArrayColumn& input = expect_array(*values);
    if (input.shapes.total_items() == 0) return without_items(values, workspace);
    if (is_string(input.dtype) != is_string(own_))
      fail(ErrorKind::kType, "cannot fill ", describe(input), " with ", value_->describe());
    const DType dtype = result_type(input.dtype);
    const std::string item = item_of(dtype);
    if (present == nullptr && !is_float(dtype)) return reshaped(values, input.shapes);
    const ColumnPtr items = packed_as(values, dtype, workspace);
    const Form form =
        input.form == Form::kTextArray ? input.form : result_form(input, input.shapes.rank());
    ArrayBuilder output(dtype, form, input.shapes, workspace);
    std::vector<uint8_t> room;
    visit_item_bits(dtype, [&]<class T>(T) {
      fill_items(flat_items<T>(items), item_presence(input, present, room), load<T>(item.data()),
                 dtype, output.row_as<T>(0));
    });
    if (is_string(dtype)) output.column().owners = {values, value_};
    return output.finish();
  }

  DType result_type(DType input) const {
    return is_float(own_) && !is_float(input) && !is_string(input) ? DType::kFloat64 : input;
  }

  // Python's empty list passes for floats, so its type is no reason to refuse it.
  ColumnPtr without_items(const ColumnPtr& values, Workspace& workspace) const {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    const DType dtype = result_type(input.dtype);
    return dtype == input.dtype ? reshaped(values, input.shapes)
                                : packed_as(values, dtype, workspace);
  }

  std::string item_of(DType dtype) const {
    if (!is_string(dtype)) return padding_number(*value_, dtype, "value");
    const std::string_view text = value_->as_string();
    if (dtype == DType::kStr && !is_utf8(text))
      fail(ErrorKind::kValue, "cannot fill str with ", quote(text), ", which is not UTF-8");
    std::string item;
    append_fixed(item, text);
    return item;
  }

  ColumnPtr own_values(size_t rows, Workspace& workspace) const {
    ArrayBuilder output(own_, Form::kScalar, RowShapes(rows, {}), workspace);
    const std::string item = item_of(own_);
    for (size_t row = 0; row < rows; ++row) copy_bytes(output.row(row), item);
    output.column().owners.push_back(value_);
    return output.finish();
  }

  const std::shared_ptr<const Json> value_;
  const DType own_;
};

// field, value: a number or a string, dtype: the value's own.
const Registration kFillMissing(FillMissing::kName, construct_value_stage<FillMissing>);

}  // namespace
}  // namespace headrace::ops
