#include <algorithm>
#include <optional>

#include "headrace/base/bytes.h"
#include "headrace/data/convert.h"
#include "headrace/ops/field_operator.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/tensor/scale_kernels.h"

namespace headrace::ops {
namespace {

// Floats keep their type; all else becomes float32.
class Scale final : public FieldOperator {
 public:
  Scale(std::string_view kind, Fields fields, double factor, double offset, bool always_float32)
      : FieldOperator(kind, std::move(fields)),
        factor_(factor),
        offset_(offset),
        always_float32_(always_float32) {}

  ElementStagePtr after_cast_to_float32(const Fields& cast) const {
    if (!fields().in_place() || fields().from != cast.to) return nullptr;
    const auto fused = std::make_shared<Scale>("Cast+Scale", cast, factor_, offset_, true);
    fused->meter().detail = "fused into one pass";
    return fused;
  }

 private:
  ColumnPtr transform(const ColumnPtr& values, Workspace& workspace) const override {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    const DType dtype = is_float(input.dtype) && !always_float32_ ? input.dtype : DType::kFloat32;
    const auto factor = static_cast<float>(factor_);
    const auto offset = static_cast<float>(offset_);
    if (dtype == DType::kFloat64) {
      return map_items(input, dtype, workspace, [this](const char* from, char* to, size_t count) {
        for (size_t at = 0; at < count * sizeof(double); at += sizeof(double)) {
          store(to + at, load<double>(from + at) * factor_ + offset_);
        }
      });
    }
    if (input.dtype == DType::kUInt8 || input.dtype == DType::kFloat32) {
      const auto kernel = input.dtype == DType::kUInt8 ? scale_bytes : scale_floats;
      return map_items(input, dtype, workspace, [&](const char* from, char* to, size_t count) {
        kernel(from, reinterpret_cast<float*>(to), count, factor, offset);
      });
    }
    const Converter widen = converter(input.dtype, DType::kFloat32);
    const Converter narrow = converter(DType::kFloat32, dtype);
    return map_items(input, dtype, workspace, [&](const char* from, char* to, size_t count) {
      std::array<float, 1024> floats;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      char* const bytes = reinterpret_cast<char*>(floats.data());
      for (size_t done = 0; done < count; done += floats.size()) {
        const size_t run = std::min(floats.size(), count - done);
        widen(from + done * item_size(input.dtype), bytes, run);
        scale_floats(bytes, floats.data(), run, factor, offset);
        narrow(bytes, to + done * item_size(dtype), run);
      }
    });
  }

  const double factor_;
  const double offset_;
  const bool always_float32_;
};

class Cast final : public FieldOperator {
 public:
  explicit Cast(const Json& arguments)
      : FieldOperator("Cast", Fields(arguments)),
        dtype_(parse_dtype(arguments.at("dtype").as_string())) {
    if (is_string(dtype_)) fail(ErrorKind::kType, "Cast makes numbers, not ", dtype_name(dtype_));
  }

  ElementStagePtr fused_with(const ElementStage& next) const override {
    const auto* scale = dynamic_cast<const Scale*>(&next);
    return scale != nullptr && dtype_ == DType::kFloat32 ? scale->after_cast_to_float32(fields())
                                                         : nullptr;
  }

 private:
  ColumnPtr transform(const ColumnPtr& values, Workspace& workspace) const override {
    const ArrayColumn& input = *values->as<ArrayColumn>();
    if (input.dtype == dtype_) return reshaped(values, input.shapes);
    return map_items(input, dtype_, workspace, converter(input.dtype, dtype_));
  }

  const DType dtype_;
};

// field, dtype.
const Registration kCast("Cast", construct<Cast>);

// field, factor, offset.
const Registration kScale("Scale", [](const Json& arguments) -> ElementStagePtr {
  return std::make_shared<Scale>("Scale", Fields(arguments), arguments.at("factor").as_number(),
                                 arguments.at("offset").as_number(), false);
});

}  // namespace
}  // namespace headrace::ops
