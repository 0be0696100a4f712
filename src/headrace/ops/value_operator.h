#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "headrace/data/missing.h"
#include "headrace/ops/field_operator.h"

// Operators that work item by item, on fields whose values may be missing or of several types.
namespace headrace::ops {

// What such an operator does to one field.
class ValueKernel {
 public:
  virtual ~ValueKernel() = default;

  // Takes a column of any kind. By default, what is missing stays so.
  virtual ColumnPtr apply(const ColumnPtr& column, Workspace& workspace) const;

 protected:
  // See ValueTransform.
  virtual ColumnPtr transform(const ColumnPtr& values, const uint8_t* present,
                              Workspace& workspace) const = 0;

  // The type of the result, if it does not depend on the input's.
  virtual std::optional<DType> made_type() const { return std::nullopt; }
};

using ValueKernelPtr = std::shared_ptr<const ValueKernel>;

// Takes a kernel for each field, or one for all. Such stages on the same fields are fused, and
// leave out the fields that no later stage needs.
ElementStagePtr make_value_stage(std::string_view kind, Fields fields,
                                 std::vector<ValueKernelPtr> kernels);

// The same rows, back to back, and aligned for their type.
ColumnPtr packed(const ColumnPtr& values, Workspace& workspace);

}  // namespace headrace::ops
