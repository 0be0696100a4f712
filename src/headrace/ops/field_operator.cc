#include "headrace/ops/field_operator.h"

#include <algorithm>
#include <utility>

#include "headrace/data/missing.h"
#include "headrace/ops/field_finder.h"

namespace headrace::ops {
namespace {

bool may_share_memory(const Column& input, const Column& result) {
  const auto* before = input.as<ArrayColumn>();
  const auto* after = result.as<ArrayColumn>();
  if (before == nullptr || after == nullptr) return true;
  return before->lendable && before->lendable == after->lendable;
}

}  // namespace

std::vector<std::string> parse_keys(const Json* list) {
  std::vector<std::string> keys;
  if (list == nullptr || list->is_null()) return keys;
  for (const Json& key : list->as_list()) keys.push_back(key.as_string());
  return keys;
}

void for_field(const std::string& key, FunctionRef<void()> work) {
  try {
    work();
  } catch (const DataError& error) {
    fail_data("field ", quote(key), ": ", error.cause());
  } catch (const Error& error) {
    fail(error.kind(), "field ", quote(key), ": ", error.what());
  }
}

Fields::Fields(const Json& arguments)
    : from(parse_keys(arguments.find("field"))), to(parse_keys(arguments.find("to"))) {
  if (to.empty()) {
    to = from;
  } else if (to.size() != std::max<size_t>(1, from.size())) {
    fail(ErrorKind::kValue, "`to` must have one key for each field");
  }
  if (std::set(to.begin(), to.end()).size() != to.size()) {
    fail(ErrorKind::kValue, "two results cannot be stored under one key");
  }
}

std::string Fields::label(std::string_view kind) const {
  const auto join = [](const std::vector<std::string>& keys) {
    constexpr size_t kMostShown = 6;
    if (keys.size() > kMostShown) return concat(keys[0], ", ", keys[1], ", ..., ", keys.back());
    std::string text;
    for (const std::string& key : keys) text += (text.empty() ? "" : ", ") + key;
    return text;
  };
  return concat(kind, "(", join(from), in_place() ? "" : " -> " + join(to), ")");
}

ColumnPtr Fields::apply(const ColumnPtr& input, Workspace& workspace,
                        FunctionRef<ColumnPtr(const ColumnPtr&)> transform) const {
  return apply_to_any(input, workspace, [&](const ColumnPtr& values, size_t /*field*/) {
    expect_array(*values);
    return transform(values);
  });
}

ColumnPtr Fields::apply_to_any(const ColumnPtr& input, Workspace& workspace,
                               FunctionRef<ColumnPtr(const ColumnPtr&, size_t)> transform) const {
  if (from.empty()) {
    ColumnPtr values = transform(input, 0);
    if (to.empty()) return values;
    const auto wrapped = std::make_shared<DictColumn>(input->rows);
    wrapped->set(to[0], std::move(values));
    return wrapped;
  }
  const DictColumn& dict = expect_dict(*input);
  const auto output = std::make_shared<DictColumn>(dict);
  FieldFinder finder;
  for (size_t i = 0; i < from.size(); ++i) {
    const ColumnPtr& values = finder.at(dict, from[i]);
    for_field(from[i], [&] {
      ColumnPtr result = transform(values, i);
      if (from[i] == to[i]) {
        output->fields[finder.place()].values = std::move(result);
        return;
      }
      // Two fields must not be lent the same memory to write on.
      const auto copy = [&](const ColumnPtr& rows, const uint8_t*) {
        return compact(rows, workspace);
      };
      output->set(to[i], may_share_memory(*values, *result) ? map_values(result, copy) : result);
    });
  }
  return output;
}

void Fields::narrow(NeededFields& needed) const {
  if (from.empty()) needed.reset();
  if (!needed) return;
  for (const std::string& key : to) needed->erase(key);
  needed->insert(from.begin(), from.end());
}

FieldOperator::FieldOperator(std::string_view kind, Fields fields)
    : ElementStage(fields.label(kind)), fields_(std::move(fields)) {}

Block FieldOperator::apply(const ColumnPtr& input, PositionSpan /*positions*/,
                           Workspace& workspace) const {
  const auto each = [&](const ColumnPtr& values) { return transform(values, workspace); };
  return {fields_.apply(input, workspace, each), {}};
}

ElementStagePtr FieldOperator::narrowed(NeededFields& needed) const {
  fields_.narrow(needed);
  return nullptr;
}

Shape parse_shape(const Json& list) {
  constexpr size_t kHighestRank = 30;  // With axes for batches, still within every NumPy's limit.
  Shape shape;
  for (const Json& dimension : list.as_list()) shape.push_back(dimension.as_int());
  if (std::ranges::count(shape, kFreeDimension) > 1 ||
      std::ranges::any_of(shape, [](int64_t dimension) { return dimension < kFreeDimension; })) {
    fail(ErrorKind::kValue,
         "a shape may leave one dimension free, and the others cannot be negative: ",
         describe_shape(shape));
  }
  if (shape.size() > kHighestRank)
    fail(ErrorKind::kValue, "a shape is limited to ", kHighestRank, " dimensions");
  return shape;
}

Form result_form(const ArrayColumn& input, size_t rank) {
  const bool was_scalar = input.form == Form::kScalar || input.form == Form::kHostScalar;
  return was_scalar && rank == 0 ? Form::kScalar : Form::kArray;
}

ColumnPtr reshaped(const ColumnPtr& input, RowShapes shapes) {
  const ArrayColumn& array = *input->as<ArrayColumn>();
  const Form form = array.form == Form::kTextArray ? array.form : result_form(array, shapes.rank());
  const auto view = std::make_shared<ArrayColumn>(array.dtype, form, std::move(shapes));
  view->data = array.data;
  view->starts = array.starts;
  view->lendable = array.lendable;
  view->owners.push_back(input);
  return view;
}

ColumnPtr map_items(const ArrayColumn& input, DType dtype, Workspace& workspace,
                    FunctionRef<void(const char*, char*, size_t)> map) {
  ArrayBuilder output(dtype, result_form(input, input.shapes.rank()), input.shapes, workspace);
  workspace.parallel_for(input.rows, output.bytes(), [&](size_t begin, size_t end) {
    if (input.dense())
      return map(input.row(begin), output.row(begin), (end - begin) * input.shapes.items(0));
    for (size_t row = begin; row < end; ++row)
      map(input.row(row), output.row(row), input.shapes.items(row));
  });
  return output.finish();
}

}  // namespace headrace::ops
