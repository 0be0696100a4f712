#include "bindings/flat_map.h"

#include "bindings/errors.h"
#include "bindings/json.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/stages/flat_map.h"

namespace headrace::python {
namespace {

// A tuple. A generator's code runs as it is unpacked.
nb::object outputs_of(nb::handle function, const Block& block, size_t slot, Meter& meter) {
  const MeterTimer timer(meter);
  const nb::object made = call(function, {export_slot(block, slot).ptr()});
  return call(reinterpret_cast<PyObject*>(&PyTuple_Type), {made.ptr()});
}

class FlatMap final : public FanOutStage {
 public:
  FlatMap(std::string name, nb::handle function, Position fan_out)
      : FanOutStage(std::move(name), Venue::kUser, fan_out), function_(function) {}

  Block assemble(std::vector<Block> blocks, const Routes& routes,
                 Workspace& /*workspace*/) const override {
    const std::vector<Run> runs = runs_of(routes);
    ObjectBuilder result(runs.size());
    nb::object outputs;
    FailurePtr failure;
    size_t expanded = SIZE_MAX;
    for (const Run& run : runs) {
      for (size_t output = run.first; output < run.first + run.count; ++output) {
        const bool is_first = std::exchange(expanded, run.slot) != run.slot;
        if (is_first) outputs = expand(blocks[0], run.slot, failure);
        if (outputs && output < items_of(outputs).size()) {
          PyObject* element = items_of(outputs)[output];
          result.add_element(is_first ? nb::borrow(element) : unshared(element));
        } else {
          result.add_gap(failure ? std::make_shared<Failure>(*failure) : nullptr);
        }
      }
    }
    return result.finish();
  }

 private:
  // Null for a hole or a failure.
  nb::object expand(const Block& block, size_t slot, FailurePtr& failure) const {
    check_stop();
    const Gap* gap = block.gap_at(slot);
    failure = gap != nullptr ? gap->failure : nullptr;
    if (gap != nullptr) return {};
    try {
      nb::object outputs = outputs_of(function_.lock(), block, slot, meter());
      if (Py_SIZE(outputs.ptr()) <= fan_out()) return outputs;
      fail(ErrorKind::kValue, "The flat map made ", Py_SIZE(outputs.ptr()),
           " elements, which exceeds its max fan-out of ", fan_out());
    } catch (const std::exception&) {
      failure = python_failure(name());
      return {};
    }
  }

  const WeakFunction function_;
};

Expansion expand_one(nb::handle function, const Block& block, size_t slot, Meter& meter) {
  try {
    const nb::object outputs = outputs_of(function, block, slot, meter);
    const size_t count = items_of(outputs).size();
    ObjectBuilder builder(count);
    for (PyObject* output : items_of(outputs)) builder.add_element(nb::borrow(output));
    return {builder.finish(), {count}, nullptr};
  } catch (const std::exception&) {
    return {{}, {}, python_failure(meter.name)};
  }
}

}  // namespace

nb::object unshared(nb::handle output) {
  try {
    return deep_copy(output);
  } catch (const PythonError&) {
    // It holds something like a file or a lock, unless Ctrl-C has come.
    python_failure({});
    return nb::borrow(output);
  }
}

IndexStagePtr make_flat_map(std::string name, nb::handle function, Position fan_out) {
  return std::make_shared<FlatMap>(std::move(name), function, fan_out);
}

StreamPtr make_flat_map_stream(StreamPtr parent, std::string name, nb::handle function) {
  const auto meter = std::make_shared<Meter>(std::move(name), Venue::kUser);
  return headrace::make_flat_map_stream(
      std::move(parent), meter,
      [meter, weak = WeakFunction(function)](const Block& block, size_t slot, size_t /*count*/) {
        return expand_one(weak.lock(), block, slot, *meter);
      });
}

}  // namespace headrace::python
