#include <nanobind/stl/set.h>

#include "bindings/collate.h"
#include "bindings/errors.h"
#include "bindings/handles.h"
#include "bindings/import.h"
#include "bindings/json.h"
#include "bindings/python_stages.h"
#include "headrace/base/host.h"
#include "headrace/engine/pooled_stream.h"
#include "headrace/engine/rewrite.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/run_stage.h"
#include "headrace/stages/batch.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using StageHandle = Handle<ElementStagePtr>;
using StepHandle = Handle<Steps::value_type>;

// An operator as a plain function of one element.
struct Callable {
  // `draw` is for a random operator.
  nb::object operator()(nb::handle element, uint64_t draw) const {
    const auto position = static_cast<Position>(draw);
    const DropsDiscarded drops;
    const StopScope shield(nullptr);
    ObjectBuilder input(1);
    input.add_value(nb::borrow(element));
    Workspace workspace;
    const Block output = run_element_stage(
        *stage, {import_elements(input.finish().values, keys), {}}, {&position, 1}, workspace);
    if (const Gap* gap = output.gap_at(0); gap != nullptr && gap->failure) rethrow(*gap->failure);
    return export_slot(output, 0);
  }

  ElementStagePtr stage;
  std::set<std::string> keys;
};

// A class that Python only passes on.
template <class Class>
void bind_opaque(nb::module_& module, const char* name) {
  const nb::class_<Class> bound(module, name);
}

void bind_element_stages(nb::module_& module) {
  bind_opaque<StageHandle>(module, "Stage");
  nb::class_<Callable>(module, "StageFunction")
      .def("__call__", &Callable::operator(), "element"_a.none(), "draw"_a = 0);
  module.def("operator", [](const std::string& name, nb::handle arguments) {
    return handle_of(make_operator(name, to_json(arguments)));
  });
  module.def("stage_function", [](const StageHandle& stage, std::set<std::string> keys) {
    return Callable{stage.pointer, std::move(keys)};
  });
  module.def("importer",
             [](std::set<std::string> keys) { return handle_of(make_importer(std::move(keys))); });
  module.def("apply_to_stream", [](Handle<StreamPtr>& stream, const std::vector<StageHandle>& chain,
                                   const Resources& resources, int64_t lane, int64_t lanes) {
    return handle_of(
        apply_to_stream(std::move(stream.pointer), pointers_of(chain), resources, lane, lanes));
  });
  module.def("rewrite", [](const std::vector<StageHandle>& chain) {
    std::vector<StageHandle> handles;
    for (ElementStagePtr& stage : rewrite(pointers_of(chain)))
      handles.push_back({std::move(stage)});
    return handles;
  });
}

void bind_steps(nb::module_& module) {
  nb::enum_<Step::Kind>(module, "StepKind")
      .value("MAP", Step::Kind::kMap)
      .value("MAP_ALL", Step::Kind::kMapAll)
      .value("MAP_WITH_INDEX", Step::Kind::kMapWithIndex)
      .value("RANDOM_MAP", Step::Kind::kRandomMap)
      .value("FILTER", Step::Kind::kFilter);
  bind_opaque<StepHandle>(module, "Step");
  module.def(
      "step",
      [](Step::Kind kind, std::string name, nb::handle function, nb::handle seed) {
        return StepHandle{std::make_shared<Step>(kind, std::move(name), function, seed)};
      },
      "kind"_a, "name"_a, "function"_a, "seed"_a.none());
  module.def("python_run", [](const std::vector<StepHandle>& steps) {
    return handle_of(make_python_run(pointers_of(steps)));
  });
}

void bind_collators(nb::module_& module) {
  bind_opaque<Handle<CollatorPtr>>(module, "Collator");
  module.def("stacker", [](bool takes_objects) {
    return handle_of(takes_objects ? make_python_stacker() : make_stacker());
  });
  module.def("function_collator", [](std::string name, nb::handle function) {
    return handle_of(make_function_collator(std::move(name), function));
  });
  module.def("stack", [](const nb::tuple& elements) {
    if (elements.size() == 0) fail(ErrorKind::kValue, "Cannot batch 0 values.");
    Workspace workspace;
    return stack_objects(items_of(elements), workspace);
  });
}

void bind_stages(nb::module_& module) {
  bind_element_stages(module);
  bind_steps(module);
  bind_collators(module);
}

const Area kStagesArea(bind_stages);

}  // namespace
}  // namespace headrace::python
