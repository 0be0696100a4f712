#include <nanobind/ndarray.h>

#include "bindings/errors.h"
#include "bindings/flat_map.h"
#include "bindings/handles.h"
#include "bindings/objects.h"
#include "bindings/python_stages.h"
#include "headrace/base/host.h"
#include "headrace/base/settings.h"
#include "headrace/engine/budget.h"
#include "headrace/engine/evaluate.h"
#include "headrace/order/permutation.h"
#include "headrace/plan/drops.h"
#include "headrace/plan/narrowing.h"
#include "headrace/stages/batch.h"
#include "headrace/stages/reorder.h"
#include "headrace/stages/select.h"
#include "headrace/stages/skip_errors.h"
#include "headrace/stages/sources.h"
#include "headrace/stages/window_shuffle.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using Plan = Handle<NodePtr>;
using Plans = std::vector<Plan>;
using Indices = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Plan after(const Plan& parent, IndexStagePtr stage) {
  return {index_node(std::move(stage), {parent.pointer})};
}

nb::object element_at(const Plan& plan, nb::handle index, const Resources& resources) {
  const DropsDiscarded drops;
  // The caller may be a user's function, to which the end of its own task must not be an error.
  const StopScope shield(nullptr);
  const Position position = as_integer(index);
  Workspace workspace(resources.threads);
  const Block block = evaluate(plan.pointer, {&position, 1}, workspace);
  if (const Gap* gap = block.gap_at(0); gap != nullptr && gap->failure) {
    if (!is_forgiven(position, gap->failure)) raise_failure(*gap->failure);
    log_notices();
  }
  return export_slot(block, 0);
}

void bind_sources(nb::module_& module) {
  module.def("record_source",
             [](const Handle<std::shared_ptr<const RecordSet>>& records, std::string name) {
               return Plan{source_node(make_record_source(records.pointer, std::move(name)))};
             });
  module.def("range_source", [](int64_t start, int64_t step, Position length) {
    return Plan{source_node(make_range_source(start, step, length))};
  });
  module.def(
      "python_source",
      [](std::string name, bool runs_user_code, std::optional<Position> length, nb::handle get_one,
         nb::handle get_many) {
        const Venue venue = runs_user_code ? Venue::kUser : Venue::kHost;
        return Plan{
            source_node(make_python_source(std::move(name), venue, length, get_one, get_many))};
      },
      "name"_a, "runs_user_code"_a, "length"_a.none(), "get_one"_a, "get_many"_a.none());
}

void bind_selections(nb::module_& module) {
  module.def("mix", [](const Plans& parents, const std::vector<int64_t>& shares) {
    return Plan{index_node(make_mix(shares), pointers_of(parents))};
  });
  module.def("concatenate", [](const Plans& parents, const std::vector<Position>& lengths) {
    return Plan{index_node(make_concatenate(lengths), pointers_of(parents))};
  });
  module.def("select", [](const Plans& parents, std::string name, nb::handle select) {
    return Plan{index_node(make_python_select(std::move(name), parents.size(), select),
                           pointers_of(parents))};
  });
}

void bind_plans(nb::module_& module) {
  nb::class_<Resources>(module, "Resources")
      .def(nb::init<std::optional<size_t>, std::optional<size_t>>(), "threads"_a.none(),
           "memory"_a.none());
  module.def("parse_byte_size",
             [](const std::string& text) { return parse_byte_size(text, "memory"); });

  nb::class_<Plan>(module, "Plan")
      .def_prop_ro("is_native",
                   [](const Plan& plan) { return plan.pointer->venue == Venue::kNative; })
      .def("get", element_at, "index"_a.none(), "resources"_a)
      .def("then",
           [](const Plan& plan, const Handle<ElementStagePtr>& stage) {
             return Plan{with_narrow_sources(element_node(stage.pointer, plan.pointer))};
           })
      .def("shuffle", [](const Plan& plan, Position length,
                         uint32_t seed) { return after(plan, make_shuffle(length, seed)); })
      .def(
          "slice",
          [](const Plan& plan, Position parent_length, Position start, Position step,
             Position length, bool wraps, Position period) {
            return after(plan, make_slice(parent_length, start, step, length, wraps, period));
          },
          "parent_length"_a, "start"_a, "step"_a, "length"_a, "wraps"_a, "period"_a = 0)
      .def("window_shuffle",
           [](const Plan& plan, Position length, Position size, uint32_t seed) {
             return after(plan, make_window_shuffle(length, size, seed));
           })
      .def("skip_errors",
           [](const Plan& plan, double max_fraction) {
             return after(plan, make_skip_errors(max_fraction));
           })
      .def("flat_map",
           [](const Plan& plan, std::string name, nb::handle function, Position fan_out) {
             return after(plan, make_flat_map(std::move(name), function, fan_out));
           })
      .def("lookup",
           [](const Plan& plan, Position parent_length, const Indices& indices) {
             const auto copy =
                 std::make_shared<Positions>(indices.data(), indices.data() + indices.size());
             return after(plan, make_lookup(parent_length, *copy, copy));
           })
      .def("batch", [](const Plan& plan, Position parent_length, Position size, Position batches,
                       const Handle<CollatorPtr>& collator) {
        return after(plan, make_batch(parent_length, size, batches, collator.pointer));
      });
  module.def("permute", [](uint64_t index, uint64_t max_index, uint32_t seed, int rounds) {
    Permutation(max_index, seed, rounds).apply({&index, 1});
    return index;
  });
  bind_sources(module);
  bind_selections(module);
}

const Area kPlansArea(bind_plans);

}  // namespace
}  // namespace headrace::python
