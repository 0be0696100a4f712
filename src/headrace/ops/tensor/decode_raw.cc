#include <algorithm>

#include "headrace/base/bytes.h"
#include "headrace/ops/field_operator.h"
#include "headrace/ops/registry.h"

namespace headrace::ops {
namespace {

class DecodeRaw final : public FieldOperator {
 public:
  explicit DecodeRaw(const Json& arguments)
      : FieldOperator("DecodeRaw", Fields(arguments)),
        dtype_(parse_dtype(arguments.at("dtype").as_string())),
        pattern_(parse_shape(arguments.at("shape"))),
        swap_bytes_(arguments.find("big_endian") != nullptr &&
                    arguments.at("big_endian").as_bool()) {
    if (is_string(dtype_))
      fail(ErrorKind::kType, "DecodeRaw makes numbers, not ", dtype_name(dtype_));
  }

 private:
  ColumnPtr transform(const ColumnPtr& values, Workspace& workspace) const override {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    if (input.dtype != DType::kBytes)
      fail(ErrorKind::kType, "expected bytes, not ", describe(input));
    RowShapes shapes = decoded_shapes(input);
    if (input.shapes.rank() > 0 || swap_bytes_) return copied(input, std::move(shapes), workspace);
    const auto view = std::make_shared<ArrayColumn>(dtype_, Form::kArray, std::move(shapes));
    view->starts.resize(input.rows);
    for (size_t row = 0; row < input.rows; ++row) view->starts[row] = input.strings(row)[0].data();
    view->owners.push_back(values);
    return view;
  }

  // An array of strings, such as a batch, keeps its own axes in front.
  RowShapes decoded_shapes(const ArrayColumn& input) const {
    RowShapes shapes;
    Shape inner;
    Shape shape;
    size_t fitted_bytes = SIZE_MAX;
    for (size_t row = 0; row < input.rows; ++row) {
      const std::span<const std::string_view> strings = input.strings(row);
      const size_t bytes = strings.empty() ? empty_size() : strings[0].size();
      if (std::ranges::any_of(strings,
                              [bytes](std::string_view item) { return item.size() != bytes; })) {
        fail_data("the strings of one array differ in length");
      }
      if (bytes != fitted_bytes || !input.shapes.uniform()) {
        if (bytes % item_size(dtype_) != 0 ||
            !fit_shape(pattern_, bytes / item_size(dtype_), inner)) {
          fail_data(bytes, " bytes cannot be ", dtype_name(dtype_), " of shape ",
                    describe_shape(pattern_));
        }
        shape.assign(input.shapes[row].begin(), input.shapes[row].end());
        shape.insert(shape.end(), inner.begin(), inner.end());
        fitted_bytes = bytes;
      }
      shapes.append(shape);
    }
    return shapes;
  }

  size_t empty_size() const {
    return std::ranges::count(pattern_, kFreeDimension) > 0
               ? 0
               : item_count(pattern_) * item_size(dtype_);
  }

  ColumnPtr copied(const ArrayColumn& input, RowShapes shapes, Workspace& workspace) const {
    ArrayBuilder output(dtype_, Form::kArray, std::move(shapes), workspace);
    const size_t width = item_size(dtype_);
    workspace.parallel_for(input.rows, output.bytes(), [&](size_t begin, size_t end) {
      for (size_t row = begin; row < end; ++row) {
        char* filled = output.row(row);
        for (const std::string_view item : input.strings(row)) filled = copy_bytes(filled, item);
        for (char* item = output.row(row); swap_bytes_ && item < filled; item += width) {
          std::reverse(item, item + width);
        }
      }
    });
    return output.finish();
  }

  const DType dtype_;
  const Shape pattern_;
  const bool swap_bytes_;
};

// field, dtype, shape; optionally big_endian.
const Registration kDecodeRaw("DecodeRaw", construct<DecodeRaw>);

}  // namespace
}  // namespace headrace::ops
