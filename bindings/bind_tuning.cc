#include "bindings/handles.h"
#include "headrace/engine/budget.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/urgency.h"

namespace headrace::python {
namespace {

void bind_tuning(nb::module_& module) {
  module.def("pinned_resources", [](size_t tasks_ahead, size_t reads_ahead, size_t user_threads) {
    Resources resources;
    resources.pins = {tasks_ahead, reads_ahead, user_threads};
    return resources;
  });
  // Calls a function whose waits for input, unless it `is_urgent`, keep no consumer waiting.
  module.def("with_urgency", [](bool is_urgent, const nb::callable& function) {
    static const std::atomic<bool> kNever{false};
    const UrgencyScope urgency(is_urgent ? nullptr : &kNever);
    function();
  });
  module.def("watch_for_stall",
             [](Iterator& iterator, Nanoseconds patience) { iterator.watch_for_stall(patience); });
}

const Area kTuningArea(bind_tuning);

}  // namespace
}  // namespace headrace::python
