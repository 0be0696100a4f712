#include <cstring>

#include "headrace/base/bytes.h"
#include "headrace/data/convert.h"
#include "headrace/ops/field_operator.h"
#include "headrace/ops/registry.h"

namespace headrace::ops {
namespace {

class OneHot final : public FieldOperator {
 public:
  explicit OneHot(const Json& arguments)
      : FieldOperator("OneHot", Fields(arguments)),
        depth_(arguments.at("depth").as_int()),
        dtype_(parse_dtype(arguments.at("dtype").as_string())),
        one_(item_size(dtype_), '\0') {
    if (depth_ <= 0) fail(ErrorKind::kValue, "depth must be positive, not ", depth_);
    converter(DType::kUInt8, dtype_)("\1", one_.data(), 1);
  }

 private:
  ColumnPtr transform(const ColumnPtr& values, Workspace& workspace) const override {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    if (!is_integer(input.dtype) && input.dtype != DType::kBool) {
      fail(ErrorKind::kType, "expected integers, not ", describe(input));
    }
    const auto add_axis = [this](ShapeView from, Shape& to) {
      to.assign(from.begin(), from.end());
      to.push_back(depth_);
    };
    ArrayBuilder output(dtype_, Form::kArray, input.shapes.map(add_axis), workspace);
    const Converter widen = converter(input.dtype, DType::kInt64);
    workspace.parallel_for(input.rows, output.bytes(), [&](size_t begin, size_t end) {
      std::vector<int64_t> classes;
      for (size_t row = begin; row < end; ++row) {
        classes.resize(input.shapes.items(row));
        widen(input.row(row), reinterpret_cast<char*>(classes.data()), classes.size());
        char* vector = output.row(row);
        std::memset(vector, 0, output.column().row_bytes(row));
        for (const int64_t hot : classes) {
          if (hot < 0 || hot >= depth_)
            fail(ErrorKind::kValue, "class ", hot, " is not in 0..", depth_ - 1);
          copy_bytes(vector + hot * one_.size(), one_);
          vector += depth_ * one_.size();
        }
      }
    });
    return output.finish();
  }

  const int64_t depth_;
  const DType dtype_;
  std::string one_;
};

// field, depth, dtype.
const Registration kOneHot("OneHot", construct<OneHot>);

}  // namespace
}  // namespace headrace::ops
