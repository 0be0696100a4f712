#include <algorithm>

#include "headrace/base/bytes.h"
#include "headrace/ops/field_operator.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/tensor/padding_item.h"

namespace headrace::ops {
namespace {

class PadOrTrim final : public ElementStage {
 public:
  explicit PadOrTrim(const Json& arguments)
      : ElementStage(Fields(arguments).label("PadOrTrim")),
        fields_(arguments),
        length_(arguments.at("length").as_int()),
        axis_(arguments.at("axis").as_int()),
        value_(std::make_shared<Json>(arguments.at("value"))) {
    if (length_ < 0) fail(ErrorKind::kValue, "length cannot be negative");
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    std::vector<Counts> counts;
    const ColumnPtr output = fields_.apply(input, workspace, [&](const ColumnPtr& values) {
      return transform(values, counts.emplace_back(), workspace);
    });
    // Only now, as the elements of a block that fails are tried again.
    for (size_t i = 0; i < counts.size(); ++i) {
      const std::string_view key = fields_.to.empty() ? std::string_view() : fields_.to[i];
      meter().tally("tokens", key, counts[i].kept);
      meter().tally("padding", key, input->rows * length_ - counts[i].kept);
      meter().tally("truncated", key, counts[i].cut);
    }
    return {output, {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    fields_.narrow(needed);
    return nullptr;
  }

 private:
  // Of positions along the axis.
  struct Counts {
    uint64_t kept = 0;
    uint64_t cut = 0;
  };

  ColumnPtr transform(const ColumnPtr& values, Counts& counts, Workspace& workspace) const {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    const auto rank = static_cast<int64_t>(input.shapes.rank());
    if (axis_ < -rank || axis_ >= rank)
      fail(ErrorKind::kValue, describe(input), " has no axis ", axis_);
    const size_t axis = axis_ < 0 ? axis_ + rank : axis_;
    for (size_t row = 0; row < input.rows; ++row) {
      const int64_t length = input.shapes[row][axis];
      counts.kept += std::min(length, length_);
      counts.cut += std::max<int64_t>(length - length_, 0);
    }
    const auto set_length = [&](ShapeView from, Shape& to) {
      to.assign(from.begin(), from.end());
      to[axis] = length_;
    };
    ArrayBuilder output(input.dtype, input.form, input.shapes.map(set_length), workspace);
    const std::string item = padding_item(input.dtype);
    workspace.parallel_for(input.rows, output.bytes(), [&](size_t begin, size_t end) {
      for (size_t row = begin; row < end; ++row) {
        const ShapeView shape = input.shapes[row];
        const size_t step = item_count(shape.subspan(axis + 1)) * item.size();
        const size_t kept = std::min(shape[axis], length_) * step;
        const size_t runs = length_ * step == 0 ? 0 : item_count(shape.first(axis));
        char* to = output.row(row);
        for (size_t run = 0; run < runs; ++run) {
          to = copy_bytes(to, {input.row(row) + run * shape[axis] * step, kept});
          to = fill(to, length_ * step - kept, item);
        }
      }
    });
    if (is_string(input.dtype)) output.column().owners = {values, value_};
    return output.finish();
  }

  static char* fill(char* to, size_t bytes, std::string_view item) {
    if (bytes == 0) return to;
    copy_bytes(to, item);
    for (size_t done = item.size(); done < bytes; done *= 2) {
      copy_bytes(to + done, {to, std::min(done, bytes - done)});
    }
    return to + bytes;
  }

  std::string padding_item(DType dtype) const {
    if (!is_string(dtype)) return padding_number(*value_, dtype);
    std::string item;
    append_fixed(item,
                 *value_ == Json(0) ? std::string_view("") : std::string_view(value_->as_string()));
    return item;
  }

  const Fields fields_;
  const int64_t length_;
  const int64_t axis_;
  const std::shared_ptr<const Json> value_;
};

// field, length, value, axis.
const Registration kPadOrTrim("PadOrTrim", construct<PadOrTrim>);

}  // namespace
}  // namespace headrace::ops
