#include <nanobind/stl/tuple.h>

#include <cerrno>

#include "bindings/errors.h"
#include "bindings/handles.h"
#include "bindings/library_threads.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/plan/node.h"
#include "headrace/stages/block_shuffle.h"
#include "headrace/stages/row_groups.h"

namespace headrace::python {
namespace {

using Groups = Handle<std::shared_ptr<const RowGroupSet>>;

template <class Struct>
const Struct& content_of(PyObject* capsule, const char* name) {
  const void* content = PyCapsule_GetPointer(capsule, name);
  if (content == nullptr) throw_pending();
  return *static_cast<const Struct*>(content);
}

// Python's exception, which the engine must take for a failure of storage and so never skip.
struct UnreadGroup final : SystemError, Raised {
  explicit UnreadGroup(const Raised& raised) : SystemError(EIO, "a row group"), Raised(raised) {}
};

nb::object decode_group(nb::handle decode, size_t group, const RowGroupSet::Names& columns) {
  try {
    return call(decode, {integer(static_cast<int64_t>(group)).ptr(), nb::cast(columns).ptr()});
  } catch (const PythonError& error) {
    if (python_failure({})->is_skippable) throw;
    throw UnreadGroup(error);
  }
}

// `decode` gives the cause of any damage, or else the size and each batch's pair of capsules. They
// are left to Python to release, since Arrow may need the GIL for that.
DecodedGroup ask_pyarrow(nb::handle decode, size_t group, const RowGroupSet::Names& columns) {
  const nb::object answer = decode_group(decode, group, columns);
  if (PyUnicode_Check(answer.ptr())) fail_data(text_of(answer));
  const Objects parts = items_of(answer);
  DecodedGroup decoded{{}, {}, static_cast<size_t>(as_integer(parts[0])), {share(answer)}};
  int64_t rows = 0;
  for (PyObject* pair : parts.subspan(1)) {
    const auto& array = content_of<arrow::CArray>(items_of(pair)[1], "arrow_array");
    decoded.batches.emplace_back(content_of<arrow::CSchema>(items_of(pair)[0], "arrow_schema"),
                                 array);
    decoded.ends.push_back(rows += array.length);
  }
  return decoded;
}

Groups open_groups(const std::vector<std::tuple<nb::bytes, int64_t, int64_t, uint64_t>>& listed,
                   RowGroupSet::Names columns, nb::handle decode) {
  std::vector<RowGroup> groups;
  groups.reserve(listed.size());
  for (const auto& [file, first, rows, bytes] : listed)
    groups.push_back({std::string(text_of(file)), first, rows, bytes});
  const auto decoder = [held = share(decode)](size_t group, const RowGroupSet::Names& wanted) {
    DecodedGroup decoded;
    with_gil([&] {
      drop_discarded();
      decoded = ask_pyarrow(held.get(), group, wanted);
    });
    return decoded;
  };
  return {std::make_shared<RowGroupSet>(std::move(groups), std::move(columns), decoder)};
}

nb::object read_rows(const Groups& groups, const Positions& positions) {
  if (positions.empty()) return nb::list();
  const DropsDiscarded drops;
  const StopScope shield(nullptr);
  Workspace workspace;
  const Block block{groups.pointer->read(positions, workspace), {}};
  log_notices();
  return export_slots(block, 0, block.size());
}

void bind_row_groups(nb::module_& module) {
  nb::class_<Groups>(module, "RowGroups")
      .def("__len__", [](const Groups& self) { return self.pointer->size(); })
      .def("read", read_rows);
  module.def("open_row_groups", open_groups);
  // An overload, so that row groups are lowered as files of records are.
  module.def("record_source", [](const Groups& groups, std::string name) {
    return handle_of(source_node(make_row_group_source(groups.pointer, std::move(name))));
  });
  module.def("block_shuffle",
             [](const Handle<NodePtr>& plan, Positions borders, size_t window, uint32_t seed) {
               return handle_of(index_node(make_block_shuffle(std::move(borders), window, seed),
                                           {plan.pointer}));
             });
}

const Area kRowGroupsArea(bind_row_groups);

}  // namespace
}  // namespace headrace::python
