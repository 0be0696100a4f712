#include "headrace/data/gather.h"

#include <algorithm>

#include "headrace/data/json_column.h"
#include "headrace/data/missing.h"

namespace headrace {

bool same_layout(const Column& left, const Column& right) {
  if (&left == &right) return true;
  if (left.kind != right.kind) return false;
  if (const auto* one = left.as<ArrayColumn>()) {
    const auto* other = right.as<ArrayColumn>();
    return one->dtype == other->dtype && one->form == other->form &&
           one->shapes.rank() == other->shapes.rank() && !one->original == !other->original;
  }
  if (const auto* one = left.as<JsonColumn>())
    return same_layout(*one->texts, *right.as<JsonColumn>()->texts);
  if (const auto* one = left.as<OptionalColumn>()) {
    const auto* other = right.as<OptionalColumn>();
    return one->typed == other->typed && (!one->typed || same_layout(*one->values, *other->values));
  }
  if (const auto* one = left.as<DictColumn>()) {
    const auto& others = right.as<DictColumn>()->fields;
    return std::equal(one->fields.begin(), one->fields.end(), others.begin(), others.end(),
                      [](const auto& a, const auto& b) { return a.key == b.key; });
  }
  return true;
}

namespace {

using Ranges = std::span<const RowRange>;

Owners distinct_columns(Ranges ranges) {
  constexpr ptrdiff_t kLookBack = 8;  // A repeated owner is harmless, so the search is short.
  Owners owners;
  for (const RowRange& range : ranges) {
    const auto recent = owners.end() - std::min(kLookBack, std::ssize(owners));
    if (std::find(recent, owners.end(), range.column) == owners.end())
      owners.push_back(range.column);
  }
  return owners;
}

template <class Pick>
ColumnPtr gather_part(Ranges ranges, const Pick& pick) {
  std::vector<RowRange> parts;
  parts.reserve(ranges.size());
  for (const RowRange& range : ranges)
    parts.push_back({pick(*range.column), range.begin, range.count});
  return gather(parts);
}

ColumnPtr gather_arrays(Ranges ranges, size_t rows) {
  RowShapes shapes;
  for (const RowRange& range : ranges) {
    const RowShapes& from = range.column->as<ArrayColumn>()->shapes;
    const size_t step = from.uniform() ? range.count : 1;
    for (size_t i = 0; i < range.count; i += step) shapes.append(from[range.begin + i], step);
  }
  const ArrayColumn& first = *ranges[0].column->as<ArrayColumn>();
  auto result = std::make_shared<ArrayColumn>(first.dtype, first.form, std::move(shapes));
  if (ranges.size() == 1 && (first.dense() || rows == 1)) {
    result->data = first.row(ranges[0].begin);
  } else {
    result->starts.reserve(rows);
    for (const RowRange& range : ranges) {
      const ArrayColumn& from = *range.column->as<ArrayColumn>();
      if (from.dense()) {
        const size_t step = from.row_bytes(0);
        const char* start = from.row(range.begin);
        for (size_t i = 0; i < range.count; ++i) result->starts.push_back(start + i * step);
      } else {
        const auto starts = std::span(from.starts).subspan(range.begin, range.count);
        result->starts.insert(result->starts.end(), starts.begin(), starts.end());
      }
    }
  }
  if (ranges.size() == 1) result->lendable = first.lendable;
  result->owners = distinct_columns(ranges);
  if (first.original) {
    result->original =
        gather_part(ranges, [](const Column& from) { return from.as<ArrayColumn>()->original; });
  }
  return result;
}

ColumnPtr gather_dicts(Ranges ranges, size_t rows) {
  auto result = std::make_shared<DictColumn>(rows);
  result->fields = ranges[0].column->as<DictColumn>()->fields;
  for (size_t i = 0; i < result->fields.size(); ++i) {
    result->fields[i].values = gather_part(
        ranges, [i](const Column& from) { return from.as<DictColumn>()->fields[i].values; });
  }
  return result;
}

ColumnPtr gather_foreign(Ranges ranges, size_t rows) {
  auto result = std::make_shared<ForeignColumn>(rows);
  result->objects.reserve(rows);
  for (const RowRange& range : ranges) {
    const ForeignColumn& from = *range.column->as<ForeignColumn>();
    const auto objects = std::span(from.objects).subspan(range.begin, range.count);
    result->objects.insert(result->objects.end(), objects.begin(), objects.end());
    result->estimated_bytes += from.estimated_bytes / from.rows * range.count;
  }
  result->owners = distinct_columns(ranges);
  return result;
}

std::vector<RowRange> single_rows(Ranges ranges) {
  std::vector<RowRange> entries;
  for (const RowRange& range : ranges) {
    const auto* mixed = range.column->as<MixedColumn>();
    const auto* optional = range.column->as<OptionalColumn>();
    for (size_t row = range.begin; row < range.begin + range.count; ++row) {
      const bool is_present = optional != nullptr && optional->present[row] != 0;
      entries.push_back(mixed != nullptr
                            ? mixed->entries[row]
                            : RowRange{is_present ? optional->values : range.column, row, 1});
    }
  }
  return entries;
}

ColumnPtr gather_mixed(Ranges ranges, size_t rows) {
  auto mixed = std::make_shared<MixedColumn>(rows);
  mixed->entries = single_rows(ranges);
  return mixed;
}

ColumnPtr gather_optional(Ranges ranges, size_t rows) {
  std::vector<uint8_t> present;
  present.reserve(rows);
  std::vector<RowRange> parts;  // Without a column where there is nothing but untyped None.
  parts.reserve(ranges.size());
  bool has_typed = false;
  bool has_untyped = false;
  for (const RowRange& range : ranges) {
    const auto* optional = range.column->as<OptionalColumn>();
    if (optional == nullptr) {
      present.resize(present.size() + range.count, 1);
      parts.push_back(range);
      continue;
    }
    const auto flags = std::span(optional->present).subspan(range.begin, range.count);
    present.insert(present.end(), flags.begin(), flags.end());
    const size_t missing = std::ranges::count(flags, 0);
    if (missing > 0) (optional->typed ? has_typed : has_untyped) = true;
    const bool has_type = optional->typed || missing < range.count;
    parts.push_back({has_type ? optional->values : nullptr, range.begin, range.count});
  }
  if (!has_typed && !has_untyped) return gather(parts);
  const auto model = std::ranges::find_if(parts, [](const auto& part) { return !!part.column; });
  if (model == parts.end()) return missing_rows(rows);
  const auto* array = model->column->as<ArrayColumn>();
  const auto is_alike = [&](const RowRange& part) {
    return !part.column || same_layout(*array, *part.column);
  };
  if (array == nullptr || (has_untyped && (has_typed || array->shapes.rank() > 0)) ||
      !std::ranges::all_of(parts, is_alike)) {
    return gather_mixed(ranges, rows);
  }
  std::vector<RowRange> values;
  values.reserve(parts.size());
  const RowRange placeholder{model->column, model->begin, 1};
  for (RowRange& part : parts) {
    if (part.column) {
      values.push_back(std::move(part));
    } else {
      values.insert(values.end(), part.count, placeholder);
    }
  }
  return with_presence(gather(values), std::move(present), has_typed);
}

}  // namespace

ColumnPtr gather(Ranges ranges) {
  const Column& first = *ranges[0].column;
  if (ranges.size() == 1 && ranges[0].count == first.rows) return ranges[0].column;
  size_t rows = 0;
  bool alike = true;
  bool has_optional = false;
  for (const RowRange& range : ranges) {
    if (range.column->kind == Column::Kind::kMixed) return gather(single_rows(ranges));
    alike = alike && same_layout(first, *range.column);
    has_optional = has_optional || range.column->kind == Column::Kind::kOptional;
    rows += range.count;
  }
  if (has_optional) return gather_optional(ranges, rows);
  if (!alike) return gather_mixed(ranges, rows);
  if (first.kind == Column::Kind::kArray) return gather_arrays(ranges, rows);
  if (first.as<JsonColumn>() != nullptr) {
    return std::make_shared<JsonColumn>(
        gather_part(ranges, [](const Column& from) { return from.as<JsonColumn>()->texts; }));
  }
  return first.kind == Column::Kind::kDict ? gather_dicts(ranges, rows)
                                           : gather_foreign(ranges, rows);
}

ColumnPtr slice(const ColumnPtr& column, size_t begin, size_t count) {
  const RowRange range{column, begin, count};
  return gather({&range, 1});
}

}  // namespace headrace
