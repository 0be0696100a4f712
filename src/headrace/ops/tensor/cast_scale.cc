#include <algorithm>
#include <optional>

#include "headrace/base/bytes.h"
#include "headrace/data/convert.h"
#include "headrace/data/missing.h"
#include "headrace/ops/field_operator.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/tensor/scale_kernels.h"

namespace headrace::ops {
namespace {

// Like a FieldOperator, but a missing value stays missing.
class Conversion : public ElementStage {
 public:
  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const final {
    const auto each = [&](const ColumnPtr& values, const uint8_t* /*present*/) {
      return transform(values, workspace);
    };
    const auto field = [&](const ColumnPtr& column, size_t /*place*/) {
      return map_values(column, each, made_type());
    };
    return {fields_.apply_to_any(input, workspace, field), {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const final {
    fields_.narrow(needed);
    return nullptr;
  }

 protected:
  Conversion(std::string_view kind, Fields fields)
      : ElementStage(fields.label(kind)), fields_(std::move(fields)) {}

  const Fields& fields() const { return fields_; }
  virtual ColumnPtr transform(const ColumnPtr& values, Workspace& workspace) const = 0;
  virtual std::optional<DType> made_type() const = 0;

 private:
  const Fields fields_;
};

// Floats keep their type; all else becomes float32.
class Scale final : public Conversion {
 public:
  Scale(std::string_view kind, Fields fields, double factor, double offset, bool always_float32)
      : Conversion(kind, std::move(fields)),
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
  std::optional<DType> made_type() const override {
    return always_float32_ ? std::optional(DType::kFloat32) : std::nullopt;
  }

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

class Cast final : public Conversion {
 public:
  explicit Cast(const Json& arguments)
      : Conversion("Cast", Fields(arguments)),
        dtype_(parse_dtype(arguments.at("dtype").as_string())) {
    if (is_string(dtype_)) fail(ErrorKind::kType, "Cast makes numbers, not ", dtype_name(dtype_));
  }

  ElementStagePtr fused_with(const ElementStage& next) const override {
    const auto* scale = dynamic_cast<const Scale*>(&next);
    return scale != nullptr && dtype_ == DType::kFloat32 ? scale->after_cast_to_float32(fields())
                                                         : nullptr;
  }

 private:
  std::optional<DType> made_type() const override { return dtype_; }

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
