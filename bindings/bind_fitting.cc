#include "bindings/errors.h"
#include "bindings/handles.h"
#include "bindings/json.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/engine/budget.h"
#include "headrace/ops/fitted/fitting.h"

namespace headrace::python {
namespace {

// Reads the stream to its end, and calls `advanced(slots)` now and then.
nb::list run_fitting(ops::Fitting& fitting, Handle<StreamPtr>& stream, const Resources& resources,
                     nb::handle advanced) {
  const DropsDiscarded drops;
  const StopScope shield(nullptr);
  for (Cursor input(std::move(stream.pointer));;) {
    const ops::Fitting::Round round = fitting.advance(input, resources.threads);
    log_notices();
    if (round.failure) raise_failure(*round.failure);
    if (round.slots == 0) break;
    drop_discarded();
    call(advanced, {integer(static_cast<int64_t>(round.slots)).ptr()});
  }
  nb::list results;
  for (const ColumnPtr& arrays : fitting.finish(resources.threads))
    results.append(export_row(*arrays, 0));
  return results;
}

void bind_fitting(nb::module_& module) {
  nb::class_<ops::Fitting>(module, "Fitting")
      .def("__init__",
           [](ops::Fitting* self, const std::string& name, nb::handle arguments,
              std::vector<std::string> keys) {
             new (self) ops::Fitting(name, to_json(arguments), std::move(keys));
           })
      .def("stage", [](const ops::Fitting& self) { return handle_of(self.stage()); })
      .def("run", run_fitting);
}

const Area kFittingArea(bind_fitting);

}  // namespace
}  // namespace headrace::python
