#include "bindings/collate.h"
#include "bindings/handles.h"
#include "bindings/import.h"
#include "bindings/json.h"
#include "bindings/objects.h"
#include "headrace/engine/budget.h"
#include "headrace/stages/batch.h"
#include "headrace/stages/bucketing/buckets.h"

namespace headrace::python {
namespace {

using namespace bucketing;

ColumnPtr cut_objects(const Column& batch, BatchSizes sizes) {
  nb::list counts;
  for (const size_t size : sizes) counts.append(size);
  const nb::object parts =
      call(imported("headrace._buckets", "cut_batch"), {export_row(batch, 0).ptr(), counts.ptr()});
  ObjectBuilder builder(sizes.size());
  for (PyObject* part : items_of(parts)) builder.add_value(nb::borrow(part));
  return builder.finish().values;
}

Handle<StreamPtr> bucket_by_length(Handle<StreamPtr>& parent, const Settings& settings,
                                   std::vector<std::string> fields, nb::handle pad_value,
                                   nb::handle pad_values, const Resources& resources) {
  Layout layout{std::move(fields), to_json(pad_value), to_json(pad_values), make_stacker(), {}, {}};
  if (parent.pointer->venue() != Venue::kNative) {
    layout.stacker = make_python_stacker();
    layout.import = [](const ColumnPtr& values) { return import_elements(values, {}); };
    layout.cut = cut_objects;
  }
  return handle_of(make_bucket_stream(std::move(parent.pointer), std::move(layout), settings,
                                      resources.threads));
}

void bind_buckets(nb::module_& module) {
  nb::class_<Settings>(module, "BucketSettings")
      .def("__init__", [](Settings* self, std::vector<int64_t> boundaries,
                          std::vector<int64_t> batch_sizes, int64_t consumers, int64_t patience) {
        Settings settings{std::move(boundaries), std::move(batch_sizes), consumers, patience};
        check_settings(settings);
        new (self) Settings(std::move(settings));
      });
  module.def("bucket_by_length", bucket_by_length);
}

const Area kBucketsArea(bind_buckets);

}  // namespace
}  // namespace headrace::python
