#pragma once

#include <string>
#include <vector>

#include "headrace/base/json.h"
#include "headrace/plan/stage.h"

namespace headrace::ops {

// A list of keys; none if `list` is null or missing.
std::vector<std::string> parse_keys(const Json* list);

// Calls `work`, and puts the field's name into its errors.
void for_field(const std::string& key, FunctionRef<void()> work);

// The keys that an operator reads, and those that it stores its results under.
struct Fields {
  // "field" is a list of keys, or null for the element itself; "to" a list, or null for in place.
  explicit Fields(const Json& arguments);

  bool in_place() const { return from == to; }

  // The name of a stage: "Cast(x -> y)".
  std::string label(std::string_view kind) const;

  // `input` with the arrays that `transform` makes of each field, or of the element itself. Its
  // argument is an ArrayColumn, and its errors get the field's name.
  ColumnPtr apply(const ColumnPtr& input, Workspace& workspace,
                  FunctionRef<ColumnPtr(const ColumnPtr&)> transform) const;

  // The same for columns of any kind. `transform` also gets the field's place in `from`.
  ColumnPtr apply_to_any(const ColumnPtr& input, Workspace& workspace,
                         FunctionRef<ColumnPtr(const ColumnPtr&, size_t)> transform) const;

  // What ElementStage::narrowed() does to `needed`.
  void narrow(NeededFields& needed) const;

  std::vector<std::string> from;
  std::vector<std::string> to;
};

// An operator that turns each of its fields into an array, and passes the other fields through.
class FieldOperator : public ElementStage {
 public:
  Block apply(const ColumnPtr& input, PositionSpan positions, Workspace& workspace) const final;
  ElementStagePtr narrowed(NeededFields& needed) const final;

  const Fields& fields() const { return fields_; }

 protected:
  FieldOperator(std::string_view kind, Fields fields);

  // `values` is an ArrayColumn.
  virtual ColumnPtr transform(const ColumnPtr& values, Workspace& workspace) const = 0;

 private:
  const Fields fields_;
};

// A list of dimensions, of which one may be kFreeDimension.
Shape parse_shape(const Json& list);

// The form of a numeric result: scalars stay scalars.
Form result_form(const ArrayColumn& input, size_t rank);

// The same bytes as `input`, taken as other shapes.
ColumnPtr reshaped(const ColumnPtr& input, RowShapes shapes);

// Makes an array of `dtype` and the input's shapes by calls of `map(from, to, items)`.
ColumnPtr map_items(const ArrayColumn& input, DType dtype, Workspace& workspace,
                    FunctionRef<void(const char*, char*, size_t)> map);

}  // namespace headrace::ops
