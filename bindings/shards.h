#pragma once

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bindings/handles.h"
#include "headrace/base/function_ref.h"
#include "headrace/stages/record_set.h"

// What the bindings of the sources over shards have in common.
namespace headrace::python {

using Versions = std::vector<std::optional<uint64_t>>;
using RecordCount = std::optional<int64_t>;

// The name as given, the absolute path, and Shard's skip, take and total.
using ShardRow = std::tuple<nb::bytes, nb::bytes, int64_t, RecordCount, RecordCount>;

std::vector<Shard> shards_from(const std::vector<ShardRow>& rows, const Versions& versions);

// Each shard's take and total.
std::vector<std::pair<RecordCount, RecordCount>> counts_of(const RecordSet& records);
Versions versions_of(const RecordSet& records);

// The list of the rows that `read` gives for the positions.
nb::object list_of_rows(PositionSpan positions,
                        FunctionRef<ColumnPtr(PositionSpan, Workspace&)> read);

}  // namespace headrace::python
