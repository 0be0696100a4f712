#include <algorithm>
#include <utility>

#include "headrace/ops/field_finder.h"
#include "headrace/ops/registry.h"
#include "headrace/ops/table/items.h"

namespace headrace::ops {
namespace {

// A few rows at a time, so that the part of the result being filled stays in the cache.
template <class T>
void interleave_items(std::span<const ColumnPtr> columns, size_t begin, size_t end, T* to) {
  constexpr size_t kTile = 64;
  const size_t width = columns.size();
  std::vector<const T*> starts;
  for (const ColumnPtr& column : columns) starts.push_back(flat_items<T>(column).data());
  for (size_t first = begin; first < end; first += kTile) {
    const size_t last = std::min(end, first + kTile);
    for (size_t field = 0; field < width; ++field) {
      const T* from = starts[field];
      for (size_t i = first; i < last; ++i) to[i * width + field] = from[i];
    }
  }
}

class StackFields final : public ElementStage {
 public:
  explicit StackFields(const Json& arguments)
      : ElementStage(label_of(arguments)),
        keys_(parse_keys(arguments.find("field"))),
        dropped_(keys_.begin(), keys_.end()),
        target_(arguments.at("to").as_string()) {
    if (keys_.empty()) fail(ErrorKind::kValue, "Stack needs the keys of the fields to stack");
    if (const Json& name = arguments.at("dtype"); !name.is_null())
      dtype_ = parse_dtype(name.as_string());
    if (dtype_ && is_string(*dtype_))
      fail(ErrorKind::kType, "Stack converts to numbers, not to ", dtype_name(*dtype_));
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    const DictColumn& dict = expect_dict(*input);
    const auto output = std::make_shared<DictColumn>(dict.rows);
    for (const DictColumn::Field& field : dict.fields) {
      if (!dropped_.contains(field.key)) output->fields.push_back(field);
    }
    output->set(target_, stacked(columns_of(dict, workspace), workspace));
    return {output, {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override;

 private:
  static std::string label_of(const Json& arguments) {
    Fields shown(Json::Dict{});
    shown.from = parse_keys(arguments.find("field"));
    shown.to = {arguments.at("to").as_string()};
    return shown.label("Stack");
  }

  // Packed, and all of one type and shape.
  std::vector<ColumnPtr> columns_of(const DictColumn& dict, Workspace& workspace) const {
    const auto converted = [&](const ColumnPtr& values) {
      const ColumnPtr result = packed_as(values, *dtype_, workspace);
      return reshaped(result, result->as<ArrayColumn>()->shapes);  // In one form, so they join.
    };
    std::vector<ColumnPtr> columns;
    DType common = DType::kBool;
    FieldFinder finder;
    for (const std::string& key : keys_) {
      const ColumnPtr& values = finder.at(dict, key);
      for_field(key, [&] {
        // Without a dtype, mixed rows may differ in their results' types, and are taken one by one.
        columns.push_back(dtype_ ? map_layouts(values, converted) : values);
        const ArrayColumn& array = expect_array(*columns.back());
        check_alike(*columns[0]->as<ArrayColumn>(), array);
        const bool is_as_given = columns.size() == 1 || is_string(common);
        common = is_as_given ? array.dtype : promote(common, array.dtype);
      });
    }
    for (ColumnPtr& column : columns) column = packed_as(column, common, workspace);
    return columns;
  }

  void check_alike(const ArrayColumn& first, const ArrayColumn& other) const {
    const auto refuse = [&](ErrorKind kind) {
      fail(kind, "cannot stack ", describe(other), " with the field ", quote(keys_[0]),
           ", which is ", describe(first));
    };
    if (first.dtype != other.dtype && (is_string(first.dtype) || is_string(other.dtype)))
      refuse(ErrorKind::kType);
    const size_t rows = first.shapes.uniform() && other.shapes.uniform() ? 1 : first.rows;
    for (size_t row = 0; row < rows; ++row) {
      if (!std::ranges::equal(first.shapes[row], other.shapes[row])) refuse(ErrorKind::kValue);
    }
  }

  static ColumnPtr stacked(const std::vector<ColumnPtr>& columns, Workspace& workspace) {
    const ArrayColumn& first = *columns[0]->as<ArrayColumn>();
    RowShapes shapes = first.shapes.map([&](ShapeView given, Shape& shape) {
      shape.assign(given.begin(), given.end());
      shape.push_back(std::ssize(columns));
    });
    ArrayBuilder output(first.dtype, Form::kArray, std::move(shapes), workspace);
    visit_item_bits(first.dtype, [&]<class T>(T) {
      workspace.parallel_for(first.shapes.total_items(), output.bytes(),
                             [&](size_t begin, size_t end) {
                               interleave_items(columns, begin, end, output.row_as<T>(0));
                             });
    });
    if (is_string(first.dtype)) output.column().owners.assign(columns.begin(), columns.end());
    return output.finish();
  }

  const std::vector<std::string> keys_;
  const std::set<std::string> dropped_;
  const std::string target_;
  std::optional<DType> dtype_;
};

// Stands for a Stack whose result nobody reads.
class UnusedStack final : public ElementStage {
 public:
  explicit UnusedStack(std::string name) : ElementStage(std::move(name)) {
    meter().detail = "skipped as unused";
  }

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& /*workspace*/) const override {
    return {input, {}};
  }

  ElementStagePtr narrowed(NeededFields& /*needed*/) const override { return nullptr; }
};

ElementStagePtr StackFields::narrowed(NeededFields& needed) const {
  if (!needed) return nullptr;
  // Asking for a field that has been replaced stays an error.
  const auto is_needed = [&](const std::string& key) { return needed->contains(key); };
  if (!is_needed(target_) && std::ranges::none_of(keys_, is_needed))
    return std::make_shared<UnusedStack>(name());
  needed->erase(target_);
  needed->insert(keys_.begin(), keys_.end());
  return nullptr;
}

// field, to: one key, dtype: a name or null.
const Registration kStackFields("Stack", construct<StackFields>);

}  // namespace
}  // namespace headrace::ops
