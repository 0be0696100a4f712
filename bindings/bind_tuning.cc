#include "bindings/handles.h"
#include "headrace/engine/budget.h"
#include "headrace/engine/iterator.h"

namespace headrace::python {
namespace {

void bind_tuning(nb::module_& module) {
  module.def("pinned_resources", [](size_t tasks_ahead, size_t reads_ahead, size_t user_threads) {
    Resources resources;
    resources.pins = {tasks_ahead, reads_ahead, user_threads};
    return resources;
  });
  module.def("watch_for_stall",
             [](Iterator& iterator, Nanoseconds patience) { iterator.watch_for_stall(patience); });
}

const Area kTuningArea(bind_tuning);

}  // namespace
}  // namespace headrace::python
