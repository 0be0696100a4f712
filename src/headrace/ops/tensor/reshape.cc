#include "headrace/ops/field_operator.h"
#include "headrace/ops/registry.h"

namespace headrace::ops {
namespace {

class Reshape final : public FieldOperator {
 public:
  explicit Reshape(const Json& arguments)
      : FieldOperator("Reshape", Fields(arguments)), pattern_(parse_shape(arguments.at("shape"))) {}

 private:
  ColumnPtr transform(const ColumnPtr& values, Workspace& /*workspace*/) const override {
    return reshaped(values,
                    values->as<ArrayColumn>()->shapes.map([this](ShapeView from, Shape& to) {
                      if (!fit_shape(pattern_, item_count(from), to)) {
                        fail(ErrorKind::kValue, "cannot reshape ", describe_shape(from), " to ",
                             describe_shape(pattern_));
                      }
                    }));
  }

  const Shape pattern_;
};

// field, shape.
const Registration kReshape("Reshape", construct<Reshape>);

}  // namespace
}  // namespace headrace::ops
