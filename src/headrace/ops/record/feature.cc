#include "headrace/ops/record/feature.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "headrace/base/settings.h"
#include "headrace/data/convert.h"
#include "headrace/data/missing.h"
#include "headrace/ops/field_operator.h"

namespace headrace::ops {
namespace {

using example::ListKind;
using example::ValueList;

ListKind kind_of(DType dtype) {
  if (is_string(dtype)) return ListKind::kBytes;
  return is_float(dtype) ? ListKind::kFloat : ListKind::kInt64;
}

DType dtype_of(ListKind kind) {
  if (kind == ListKind::kBytes) return DType::kBytes;
  return kind == ListKind::kFloat ? DType::kFloat32 : DType::kInt64;
}

// A uint64 is stored by its bits, so every value fits.
bool all_fit(std::span<const int64_t> values, DType dtype) {
  const size_t bits = dtype == DType::kBool ? 1 : 8 * item_size(dtype);
  if (bits == 64) return true;
  const uint64_t bias = is_signed(dtype) ? uint64_t{1} << (bits - 1) : 0;
  uint64_t any = 0;
  for (const int64_t value : values) any |= static_cast<uint64_t>(value) + bias;
  return any >> bits == 0;
}

bool is_shorter_or_earlier(std::string_view left, std::string_view right) {
  return left.size() != right.size() ? left.size() < right.size() : left < right;
}

}  // namespace

FeatureSpec::FeatureSpec(std::string key, const Json& description)
    : key_(std::move(key)),
      dtype_(parse_dtype(description.at("dtype").as_string())),
      kind_(kind_of(dtype_)),
      pattern_(parse_shape(description.at("shape"))),
      has_free_length_(std::ranges::count(pattern_, kFreeDimension) > 0) {
  if (!has_free_length_) fixed_count_ = item_count(pattern_);
  if (const Json* optional = description.find("optional")) is_optional_ = optional->as_bool();
  const Json* given = description.find("default");
  if (given == nullptr || given->is_null()) return;
  const auto fallback =
      std::make_shared<Default>(Default{*given, {}, description.at("default_is_scalar").as_bool()});
  if (is_string(dtype_)) {
    for (const Json& item : fallback->given.as_list())
      append_fixed(fallback->items, std::string_view(item.as_string()));
  } else {
    fallback->items = given->as_string();
  }
  const size_t count = fallback->items.size() / item_size(dtype_);
  if (Shape shape; fallback->is_scalar ? count != 1 : !fit_shape(pattern_, count, shape)) {
    fail(ErrorKind::kValue, "the default of ", quote(key_), " does not have the shape ",
         describe_shape(pattern_));
  }
  default_ = fallback;
}

FeatureSpec::FeatureSpec(std::string key, ListKind kind)
    : key_(std::move(key)),
      dtype_(dtype_of(kind)),
      kind_(kind),
      pattern_{kFreeDimension},
      has_free_length_(true) {}

size_t FeatureSpec::item_count_of(const ValueList& list) const {
  if (is_missing(list)) return fixed_count_;
  if (list.kind() == kind_) return list.count();
  if (list.kind() != ListKind::kAbsent) {
    fail_data("feature ", quote(key_), " holds ", kind_name(list.kind()), ", so it cannot be ",
              dtype_name(dtype_));
  }
  if (default_ && !default_->is_scalar) return default_->items.size() / item_size(dtype_);
  if (!default_ && !has_free_length_)
    fail_data("feature ", quote(key_), " is missing, and has no default");
  return fixed_count_;
}

void FeatureSpec::fit(size_t count, Shape& shape) const {
  if (!fit_shape(pattern_, count, shape)) {
    fail_data("feature ", quote(key_), " holds ", count, " values, which do not fit the shape ",
              describe_shape(pattern_));
  }
}

template <class Stored>
void FeatureSpec::write_converted(const ValueList& list, DType stored, char* target) const {
  if (dtype_ == stored) return list.read(reinterpret_cast<Stored*>(target));
  thread_local std::vector<Stored> values;
  values.resize(list.count());
  list.read(values.data());
  if constexpr (std::is_integral_v<Stored>) {
    if (!all_fit(values, dtype_)) {
      const auto fits = [this](const int64_t& value) { return all_fit({&value, 1}, dtype_); };
      fail_data("feature ", quote(key_), " holds ", *std::ranges::find_if_not(values, fits),
                ", which does not fit in ", dtype_name(dtype_));
    }
  }
  converter(stored, dtype_)(reinterpret_cast<const char*>(values.data()), target, values.size());
}

// Writes `count` items: the list's or the default's, then the scalar default for any that are left.
void FeatureSpec::write(const ValueList& list, size_t count, char* target) const {
  if (is_missing(list)) {
    std::fill_n(target, count * item_size(dtype_), 0);
    return;
  }
  size_t written = list.count();
  if (list.kind() == ListKind::kInt64) {
    write_converted<int64_t>(list, DType::kInt64, target);
  } else if (list.kind() == ListKind::kFloat) {
    write_converted<float>(list, DType::kFloat32, target);
  } else if (list.kind() == ListKind::kBytes) {
    const std::span strings(reinterpret_cast<std::string_view*>(target), written);
    list.read(strings.data());
    if (dtype_ == DType::kStr && !std::ranges::all_of(strings, is_utf8)) {
      fail_data("feature ", quote(key_), " is not valid UTF-8; parse it as bytes");
    }
  } else if (default_ && !default_->is_scalar) {
    copy_bytes(target, default_->items);
    written = default_->items.size() / item_size(dtype_);
  }
  if (written < count && !(default_ && default_->is_scalar)) {
    fail_data("the steps of feature ", quote(key_),
              " differ in length; give it a scalar default to pad them with");
  }
  for (; written < count; ++written)
    copy_bytes(target + written * item_size(dtype_), default_->items);
}

std::shared_ptr<ArrayColumn> FeatureSpec::finish(ArrayBuilder& builder) const {
  if (default_ && is_string(dtype_)) builder.column().owners.push_back(default_);
  return builder.finish();
}

std::shared_ptr<ArrayColumn> FeatureSpec::to_column(std::span<const ValueList> lists,
                                                    Workspace& workspace) const {
  RowShapes shapes;
  Shape shape;
  for (size_t row = 0; row < lists.size();) {
    const size_t first = row;
    const size_t count = item_count_of(lists[row]);
    while (++row < lists.size() && item_count_of(lists[row]) == count) {
    }
    fit(count, shape);
    shapes.append(shape, row - first);
  }
  ArrayBuilder output(dtype_, pattern_.empty() ? Form::kScalar : Form::kArray, std::move(shapes),
                      workspace);
  workspace.parallel_for(lists.size(), output.bytes(), [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row)
      write(lists[row], output.column().shapes.items(row), output.row(row));
  });
  return finish(output);
}

std::vector<uint8_t> FeatureSpec::presence(std::span<const ValueList> lists) const {
  std::vector<uint8_t> present(is_optional_ ? lists.size() : 0);
  for (size_t row = 0; row < present.size(); ++row) present[row] = is_missing(lists[row]) ? 0 : 1;
  return present;
}

std::shared_ptr<ArrayColumn> FeatureSpec::to_sequence_column(
    std::span<const std::vector<ValueList>> sequences, Workspace& workspace) const {
  RowShapes shapes;
  Shape shape;
  for (const std::vector<ValueList>& steps : sequences) {
    size_t longest = fixed_count_;
    for (const ValueList& step : steps) {
      fit(item_count_of(step), shape);
      longest = std::max(longest, item_count_of(step));
    }
    fit(longest, shape);
    shape.insert(shape.begin(), std::ssize(steps));
    shapes.append(shape);
  }
  // Padding multiplies the longest step by the number of steps, so a small record could ask for
  // much.
  Limits().chunk.check(shapes.total_items() * item_size(dtype_), "a padded sequence");
  ArrayBuilder output(dtype_, Form::kArray, std::move(shapes), workspace);
  for (size_t row = 0; row < sequences.size(); ++row) {
    const size_t count = item_count(output.column().shapes[row].subspan(1));
    char* target = output.row(row);
    for (const ValueList& step : sequences[row]) {
      write(step, count, target);
      target += count * item_size(dtype_);
    }
  }
  return finish(output);
}

FeatureSet::FeatureSet(std::vector<FeatureSpec> specs)
    : specs_(std::move(specs)), by_key_(specs_.size()) {
  std::iota(by_key_.begin(), by_key_.end(), 0);
  std::ranges::sort(by_key_, is_shorter_or_earlier,
                    [this](size_t i) { return std::string_view(specs_[i].key()); });
}

FeatureSet FeatureSet::parse(const Json& descriptions) {
  std::vector<FeatureSpec> specs;
  for (const auto& [key, description] : descriptions.as_dict())
    specs.emplace_back(key, description);
  return FeatureSet(std::move(specs));
}

size_t FeatureSet::find(std::string_view key) const {
  const auto key_of = [this](size_t i) { return std::string_view(specs_[i].key()); };
  const auto found = std::ranges::lower_bound(by_key_, key, is_shorter_or_earlier, key_of);
  return found != by_key_.end() && key_of(*found) == key ? *found : specs_.size();
}

std::vector<std::string_view> serialized_records(const Column& column) {
  const auto* array = column.as<ArrayColumn>();
  if (array == nullptr || array->dtype != DType::kBytes || array->shapes.rank() != 0) {
    fail(ErrorKind::kType, "expected the bytes of one serialized record, not ", describe(column));
  }
  std::vector<std::string_view> records(array->rows);
  for (size_t row = 0; row < records.size(); ++row) records[row] = array->strings(row)[0];
  return records;
}

void keep_alive(ArrayColumn& column, const ColumnPtr& records, const Owners& merged) {
  if (!is_string(column.dtype)) return;
  column.owners.push_back(records);
  column.owners.insert(column.owners.end(), merged.begin(), merged.end());
}

void parse_features(const FeatureSet& features, const ColumnPtr& records, DictColumn& output,
                    Workspace& workspace) {
  const std::vector<std::string_view> serialized = serialized_records(*records);
  const std::vector<FeatureSpec>& specs = features.specs();
  const size_t rows = serialized.size();
  std::vector<ValueList> lists(specs.size() * rows);
  // Records mostly list their keys in one order, so each entry's feature is guessed from the last
  // record.
  std::vector<size_t> guesses;
  Arena arena(workspace);
  for (size_t row = 0; row < rows; ++row) {
    size_t entry = 0;
    example::for_each_entry(serialized[row], example::Map::kFeatures, arena,
                            [&](auto key, auto value) {
                              if (entry == guesses.size()) guesses.push_back(specs.size());
                              size_t& feature = guesses[entry++];
                              if (feature == specs.size() || specs[feature].key() != key)
                                feature = features.find(key);
                              if (feature < specs.size())
                                lists[feature * rows + row] = ValueList(value, arena);
                            });
  }
  Owners merged;
  arena.hand_over(merged);
  for (size_t feature = 0; feature < specs.size(); ++feature) {
    const FeatureSpec& spec = specs[feature];
    const std::span<const ValueList> values = std::span(lists).subspan(feature * rows, rows);
    const auto column = spec.to_column(values, workspace);
    keep_alive(*column, records, merged);
    output.fields.push_back({spec.key(), with_presence(column, spec.presence(values))});
  }
}

}  // namespace headrace::ops
