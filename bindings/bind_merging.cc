#include <nanobind/stl/pair.h>

#include "bindings/handles.h"
#include "bindings/json.h"
#include "bindings/objects.h"
#include "headrace/plan/node.h"
#include "headrace/stages/interleave.h"
#include "headrace/stages/lanes.h"
#include "headrace/stages/mix_stream.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using StreamHandle = Handle<StreamPtr>;

std::vector<StreamPtr> take_streams(const nb::list& handles) {
  std::vector<StreamPtr> streams;
  for (const nb::handle handle : handles)
    streams.push_back(std::move(nb::cast<StreamHandle&>(handle).pointer));
  return streams;
}

// `open(index)` gives a stream, and an object to hold for as long as that is in use; or None.
StreamPtr open_input(const WeakFunction& open, int64_t index) {
  const nb::object pair = call(open.lock(), {integer(index).ptr()});
  if (pair.is_none()) return nullptr;
  const auto both = std::make_shared<std::pair<Reference, StreamPtr>>(
      share(items_of(pair)[1]),
      std::move(nb::cast<StreamHandle&>(nb::handle(items_of(pair)[0])).pointer));
  return {both, both->second.get()};
}

class Zip final : public IndexStage {
 public:
  explicit Zip(size_t parents) : IndexStage("zip", Venue::kHost), parents_(parents) {}

  Routes route(PositionSpan positions) const override {
    Routes routes;
    for (size_t i = 0; i < parents_; ++i)
      routes.branches.push_back({i, {positions.begin(), positions.end()}});
    return routes;
  }

  bool routes_natively() const override { return true; }

  Block assemble(std::vector<Block> blocks, const Routes& /*routes*/,
                 Workspace& /*workspace*/) const override {
    ObjectBuilder tuples(blocks[0].size());
    for (size_t slot = 0; slot < blocks[0].size(); ++slot) {
      const nb::object items = checked(PyList_New(0));
      FailurePtr failure;
      for (size_t i = 0; i < blocks.size() && !failure; ++i) {
        if (const Gap* gap = blocks[i].gap_at(slot)) failure = gap->failure;
        if (!failure) checked(PyList_Append(items.ptr(), export_slot(blocks[i], slot).ptr()));
      }
      failure ? tuples.add_gap(failure) : tuples.add_value(checked(PyList_AsTuple(items.ptr())));
    }
    return tuples.finish();
  }

 private:
  const size_t parents_;
};

void bind_merging(nb::module_& module) {
  module.def("zip", [](const std::vector<Handle<NodePtr>>& parents) {
    return handle_of(index_node(std::make_shared<Zip>(parents.size()), pointers_of(parents)));
  });
  module.def(
      "mix_streams",
      [](const nb::list& parents, const Phases& phases,
         std::optional<std::vector<std::string>> names, bool survives_errors) {
        return handle_of(
            make_mix_stream(take_streams(parents), phases, std::move(names), survives_errors));
      },
      "parents"_a, "phases"_a, "names"_a.none(), "survives_errors"_a);
  module.def("mixture_draws", [](const Phases& phases, Position begin, Position end) {
    return PhasedMixture(phases).draws(begin, end);
  });
  module.def("interleave", [](const nb::list& inputs) {
    return handle_of(make_interleave(take_streams(inputs)));
  });
  module.def("lanes", [](const nb::list& lanes, nb::handle mixtures, int64_t host, int64_t hosts) {
    return handle_of(
        make_lanes_stream(take_streams(lanes), host, hosts, to_json(mixtures).as_list()));
  });
  module.def("lazy_interleave",
             [](nb::handle open, int64_t count, size_t cycle_length, size_t opened_ahead) {
               const auto opener = [function = WeakFunction(open)](int64_t index) {
                 return open_input(function, index);
               };
               return handle_of(make_lazy_interleave({opener, count, cycle_length, opened_ahead}));
             });
}

const Area kMergingArea(bind_merging);

}  // namespace
}  // namespace headrace::python
