#include "headrace/data/gather.h"

#include <algorithm>

#include "headrace/data/json_column.h"

namespace headrace {
namespace {

using Ranges = std::span<const RowRange>;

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
  if (const auto* one = left.as<DictColumn>()) {
    const auto& others = right.as<DictColumn>()->fields;
    return std::equal(one->fields.begin(), one->fields.end(), others.begin(), others.end(),
                      [](const auto& a, const auto& b) { return a.key == b.key; });
  }
  return true;
}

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
      for (size_t i = 0; i < range.count; ++i) result->starts.push_back(from.row(range.begin + i));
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
    for (size_t row = range.begin; row < range.begin + range.count; ++row) {
      entries.push_back(mixed != nullptr ? mixed->entries[row] : RowRange{range.column, row, 1});
    }
  }
  return entries;
}

}  // namespace

ColumnPtr gather(Ranges ranges) {
  const Column& first = *ranges[0].column;
  if (ranges.size() == 1 && ranges[0].count == first.rows) return ranges[0].column;
  size_t rows = 0;
  bool alike = true;
  for (const RowRange& range : ranges) {
    if (range.column->kind == Column::Kind::kMixed) return gather(single_rows(ranges));
    alike = alike && same_layout(first, *range.column);
    rows += range.count;
  }
  if (!alike) {
    auto mixed = std::make_shared<MixedColumn>(rows);
    mixed->entries = single_rows(ranges);
    return mixed;
  }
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
