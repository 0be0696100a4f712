#include "headrace/stages/packing/example_reader.h"

#include <algorithm>

#include "headrace/base/host.h"
#include "headrace/data/gather.h"
#include "headrace/plan/run_stage.h"

namespace headrace::packing {
namespace {

void expect_exact_keys(const DictColumn& dict, const Format& format) {
  const auto is_there = [&](const Feature& feature) { return dict.find(feature.key) != nullptr; };
  if (dict.fields.size() == format.features.size() &&
      std::ranges::all_of(format.features, is_there)) {
    return;
  }
  std::string keys;
  for (const Feature& feature : format.features)
    keys += (keys.empty() ? "" : ", ") + quote(feature.key);
  fail(ErrorKind::kValue, "an example must have just the keys of length_struct, ", keys,
       ", but this is ", describe(dict));
}

}  // namespace

FailurePtr ExampleReader::read(Example& example) {
  example.owner = nullptr;
  example.before = input_.checkpoint();
  if (input_.available() == 0) check_interrupt();
  if (!input_.fill_before_end(1)) return nullptr;
  FailurePtr failure = input_.failure_here();
  example.place = input_.here();
  if (input_.block().gap_at(input_.slot()) == nullptr) example.owner = input_.block().values;
  size_t row = input_.block().row_of(input_.slot());
  input_.advance(1);
  if (failure) return failure;
  try {
    const DictColumn& dict = as_dict(example, row);
    if (exact_keys_) expect_exact_keys(dict, format_);
    example.values.resize(format_.features.size());
    for (size_t i = 0; i < example.values.size(); ++i) {
      Value& value = example.values[i];
      std::tie(value.column, value.row) = unmixed(*dict.at(format_.features[i].key), row);
      measure(format_.features[i], value);
    }
  } catch (const std::exception&) {
    return reject(example);
  }
  return nullptr;
}

FailurePtr ExampleReader::reject(Example& example) const {
  FailurePtr failure = current_failure(stage_);
  failure->origin = [place = example.place] { return place.origin(); };
  example.owner = nullptr;
  return failure;
}

const DictColumn& ExampleReader::as_dict(Example& example, size_t& row) const {
  const ErrorKind kind = exact_keys_ ? ErrorKind::kValue : ErrorKind::kType;
  if (!example.owner) fail(kind, "an example must be a dict of features, not None");
  const Column* element = nullptr;
  std::tie(element, row) = unmixed(*example.owner, row);
  if (const auto* dict = element->as<DictColumn>()) return *dict;
  if (exact_keys_ || !format_.host)
    fail(kind, "an example must be a dict of features, not ", describe(*element));
  example.owner = format_.host->features_of(*element, std::exchange(row, 0));
  return expect_dict(*example.owner);
}

void ExampleReader::measure(const Feature& feature, Value& value) const {
  if (feature.is_listed) return;
  if (value.array() == nullptr) {
    if (!format_.host) {
      fail(ErrorKind::kValue, "the feature ", quote(feature.key),
           " must be an array or a scalar, not ", describe(*value.column));
    }
    value.host_shape = format_.host->shape_of(value);
  }
  value.length = value.is_scalar() ? 1 : static_cast<size_t>(value.shape()[0]);
}

void detach(Example& example, const Format& format) {
  Workspace workspace;
  const auto kept = std::make_shared<DictColumn>(1);
  kept->fields.push_back({{}, example.owner});
  for (size_t i = 0; i < example.values.size(); ++i) {
    Value& value = example.values[i];
    if (format.host_writes(i, value) || !value.array()->original || value.is_scalar()) continue;
    const ColumnPtr borrowed(example.owner, value.column);
    kept->fields.push_back({{}, compact(slice(borrowed, value.row, 1), workspace)});
    value.column = kept->fields.back().values.get();
    value.row = 0;
  }
  example.owner = kept;
}

void pass_over(const Failure& failure) {
  if (!failure.is_skippable) rethrow(failure);
}

}  // namespace headrace::packing
