#include <nanobind/stl/set.h>

#include "bindings/handles.h"
#include "headrace/plan/narrowing.h"

namespace headrace::python {
namespace {

void bind_narrowing(nb::module_& module) {
  using namespace nb::literals;
  module.def("narrowed", [](const Handle<NodePtr>& plan, std::set<std::string> needed) {
    return handle_of(with_narrow_sources(plan.pointer, std::move(needed)));
  });
  module.def(
      "needed_by",
      [](const std::vector<Handle<ElementStagePtr>>& chain, NeededFields needed) {
        return needed_by(pointers_of(chain), std::move(needed));
      },
      "chain"_a, "needed"_a.none());
}

const Area kNarrowingArea(bind_narrowing);

}  // namespace
}  // namespace headrace::python
