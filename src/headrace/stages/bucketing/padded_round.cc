#include "headrace/stages/bucketing/padded_round.h"

#include <algorithm>
#include <optional>

#include "headrace/data/gather.h"
#include "headrace/data/json_column.h"
#include "headrace/data/missing.h"
#include "headrace/ops/registry.h"

namespace headrace::bucketing {
namespace {

// Null unless the row is an array with an axis. Changes `row` to its place in that.
const ArrayColumn* sequence_at(const Column& column, size_t& row) {
  const auto [holder, place] = unmixed(column, row);
  const auto* array = holder->as<ArrayColumn>();
  row = place;
  return array != nullptr && array->shapes.rank() > 0 ? array : nullptr;
}

int64_t first_axis(const Column& column, size_t row, const std::string* key) {
  const size_t asked = row;
  if (const ArrayColumn* array = sequence_at(column, row)) return array->shapes[row][0];
  fail(ErrorKind::kType, key != nullptr ? "the field " + quote(*key) : "an element without a field",
       " must be an array or a list to have a length, but is ",
       describe(*unmixed(column, asked).first));
}

// The host's empty list has no type or rank of its own, and is read as floats.
bool is_empty_list(const ArrayColumn& array, size_t row) {
  return array.original && array.dtype == DType::kFloat64 && array.shapes.rank() == 1 &&
         array.shapes.items(row) == 0;
}

// The shape that holds every row. Nothing unless all are arrays of one rank, and no scalars.
std::optional<Shape> envelope_of(const Column& column) {
  Shape envelope;
  for (size_t i = 0; i < column.rows; ++i) {
    size_t row = i;
    const ArrayColumn* array = sequence_at(column, row);
    if (array == nullptr) return std::nullopt;
    const ShapeView shape = array->shapes[row];
    if (i == 0) envelope.resize(shape.size());
    if (shape.size() != envelope.size()) return std::nullopt;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      envelope[axis] = std::max(envelope[axis], shape[axis]);
  }
  return envelope;
}

bool needs_padding(const ArrayColumn& array, size_t axis, int64_t length) {
  for (size_t row = 0; row < (array.shapes.uniform() ? 1 : array.rows); ++row) {
    if (array.shapes[row][axis] != length) return true;
  }
  return false;
}

// Evens out what makes a column mixed without being meant to: the order of keys, and empty lists.
ColumnPtr evened(const ColumnPtr& column) {
  const auto* mixed = column->as<MixedColumn>();
  if (mixed == nullptr) return column;
  std::vector<RowRange> rows = mixed->entries;
  const auto is_typed = [](const RowRange& entry) {
    const auto* array = entry.column->as<ArrayColumn>();
    return array != nullptr && array->shapes.rank() > 0 && !is_empty_list(*array, entry.begin);
  };
  const auto typed = std::ranges::find_if(mixed->entries, is_typed);
  for (RowRange& entry : rows) {
    const auto* array = entry.column->as<ArrayColumn>();
    if (const auto* dict = entry.column->as<DictColumn>()) {
      const auto sorted = std::make_shared<DictColumn>(*dict);
      std::ranges::sort(sorted->fields, {}, &DictColumn::Field::key);
      entry.column = sorted;
    } else if (array && is_empty_list(*array, entry.begin) && typed != mixed->entries.end()) {
      const ArrayColumn& model = *typed->column->as<ArrayColumn>();
      const auto empty = std::make_shared<ArrayColumn>(model.dtype, model.form,
                                                       RowShapes(1, Shape(model.shapes.rank())));
      empty->data = "";
      empty->original = slice(array->original, entry.begin, 1);
      entry = {empty, 0, 1};
    }
  }
  return gather(rows);
}

class Padder {
 public:
  Padder(const Layout& layout, int64_t boundary, Meter& meter, Workspace& workspace)
      : layout_(layout), boundary_(boundary), meter_(meter), workspace_(workspace) {}

  ColumnPtr pad_elements(const ColumnPtr& elements) const {
    if (layout_.fields.empty()) return pad_measured(elements, "", layout_.pad_value);
    ColumnPtr dicts = evened(elements);
    if (dicts->as<DictColumn>() == nullptr) return dicts;  // Stacking tells how they differ.
    const auto padded = std::make_shared<DictColumn>(*dicts->as<DictColumn>());
    for (const auto& named : layout_.pad_values.as_dict()) padded->at(named.first);  // Or throws.
    for (auto& [key, values] : padded->fields) {
      const Json* own = layout_.pad_values.find(key);
      const Json& value = own != nullptr ? *own : layout_.pad_value;
      const bool is_measured = std::ranges::find(layout_.fields, key) != layout_.fields.end();
      try {
        values = is_measured ? pad_measured(values, key, value) : pad_other(values, value, 0);
      } catch (const Error& error) {
        fail(error.kind(), "field ", quote(key), ": ", error.what());
      }
    }
    return padded;
  }

 private:
  static constexpr int kDeepest = 32;  // The host's dicts may be cyclic.

  ColumnPtr pad_measured(const ColumnPtr& column, const std::string& key, const Json& value) const {
    const ColumnPtr values = evened(column);
    std::optional<Shape> shape = envelope_of(*values);
    if (!shape) fail(ErrorKind::kValue, "the arrays in a batch must have one number of axes");
    shape->front() = boundary_;
    uint64_t tokens = 0;
    for (size_t row = 0; row < values->rows; ++row) tokens += first_axis(*values, row, &key);
    meter_.tally("tokens", key, tokens);
    meter_.tally("padding", key, values->rows * boundary_ - tokens);
    return pad_to(values, *shape, value);
  }

  ColumnPtr pad_other(const ColumnPtr& column, const Json& value, int depth) const {
    const ColumnPtr values = evened(layout_.import ? layout_.import(column) : column);
    if (const auto* dict = values->as<DictColumn>(); dict != nullptr && depth < kDeepest) {
      const auto padded = std::make_shared<DictColumn>(*dict);
      for (DictColumn::Field& field : padded->fields)
        field.values = pad_other(field.values, value, depth + 1);
      return padded;
    }
    const std::optional<Shape> shape = envelope_of(*values);
    return shape ? pad_to(values, *shape, value) : column;
  }

  ColumnPtr pad_to(ColumnPtr values, const Shape& shape, const Json& value) const {
    if (const auto* mixed = values->as<MixedColumn>()) {
      std::vector<RowRange> rows;
      for (const RowRange& entry : mixed->entries)
        rows.push_back({pad_to(slice(entry.column, entry.begin, 1), shape, value), 0, 1});
      return gather(rows);
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const ArrayColumn& array = *values->as<ArrayColumn>();
      if (!needs_padding(array, axis, shape[axis])) continue;

      const Json arguments = Json::Dict{{"length", shape[axis]},
                                        {"axis", axis},
                                        {"value", is_string(array.dtype) ? Json("") : value}};
      values = make_operator("PadOrTrim", arguments)->apply(values, {}, workspace_).values;
    }
    const ArrayColumn& array = *values->as<ArrayColumn>();
    if (!array.original) return values;
    // Stacking would go back to the host's objects, and take lists for trees.
    const auto own = std::make_shared<ArrayColumn>(array);
    own->owners.push_back(std::move(own->original));
    return own;
  }

  const Layout& layout_;
  const int64_t boundary_;
  Meter& meter_;
  Workspace& workspace_;
};

// Cuts the one row of `batch` along its first axis, without copying.
ColumnPtr cut(const Layout& layout, const ColumnPtr& batch, BatchSizes sizes) {
  if (const auto* dict = batch->as<DictColumn>()) {
    const auto parts = std::make_shared<DictColumn>(*dict);
    parts->rows = sizes.size();
    for (DictColumn::Field& field : parts->fields) field.values = cut(layout, field.values, sizes);
    return parts;
  }
  if (const auto* json = batch->as<JsonColumn>()) {
    const ColumnPtr texts = cut(layout, json->texts, sizes);
    const ColumnPtr values = std::make_shared<JsonColumn>(texts);
    // Without a value there is no structure to give a batch, so it is an empty array.
    std::vector<RowRange> parts;
    for (size_t i = 0; i < sizes.size(); ++i)
      parts.push_back({sizes[i] > 0 ? values : texts, i, 1});
    return gather(parts);
  }
  const auto* whole = batch->as<ArrayColumn>();
  if (whole == nullptr) return layout.cut(*batch, sizes);
  Shape shape(whole->shapes[0].begin(), whole->shapes[0].end());
  const size_t element_bytes = whole->row_bytes(0) / shape[0];
  RowShapes shapes;
  std::vector<const char*> starts;
  size_t first = 0;
  for (const size_t size : sizes) {
    shape[0] = static_cast<int64_t>(size);
    shapes.append(shape);
    starts.push_back(whole->row(0) + first * element_bytes);
    first += size;
  }
  const auto parts = std::make_shared<ArrayColumn>(whole->dtype, whole->form, std::move(shapes));
  parts->starts = std::move(starts);
  parts->lendable = whole->lendable;
  parts->owners.push_back(batch);
  return parts;
}

}  // namespace

int64_t length_of(const Layout& layout, const Column& elements, size_t row) {
  if (layout.fields.empty()) return first_axis(elements, row, nullptr);
  const auto [element, place] = unmixed(elements, row);
  const DictColumn& dict = expect_dict(*element);
  int64_t length = 0;
  for (const std::string& key : layout.fields)
    length = std::max(length, first_axis(*dict.at(key), place, &key));
  return length;
}

ColumnPtr make_round(const Layout& layout, const ColumnPtr& elements, int64_t boundary,
                     size_t consumers, Meter& meter, Workspace& workspace) {
  const size_t count = elements->rows;
  const Block padded{Padder(layout, boundary, meter, workspace).pad_elements(elements), {}};
  // As one batch first, so that all the consumers get the same types.
  ColumnPtr whole = layout.stacker->collate(padded, {&count, 1}, workspace).values;
  if (consumers == 1) return whole;
  std::vector<size_t> sizes(consumers, count / consumers);
  for (size_t i = 0; i < count % consumers; ++i) ++sizes[i];
  return cut(layout, whole, sizes);
}

}  // namespace headrace::bucketing
