#include "bindings/flat_map.h"

#include "bindings/errors.h"
#include "bindings/json.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/plan/run_stage.h"

namespace headrace::python {
namespace {

// A tuple. A generator's code runs as it is unpacked.
nb::object outputs_of(nb::handle function, const Block& block, size_t slot, Meter& meter) {
  const MeterTimer timer(meter);
  const nb::object made = call(function, {export_slot(block, slot).ptr()});
  return call(reinterpret_cast<PyObject*>(&PyTuple_Type), {made.ptr()});
}

// Outputs may share parts, which a later stage must not find changed in place through another.
nb::object unshared(nb::handle output) {
  try {
    return deep_copy(output);
  } catch (const PythonError&) {
    // It holds something like a file or a lock, unless Ctrl-C has come.
    python_failure({});
    return nb::borrow(output);
  }
}

class FlatMap final : public IndexStage {
 public:
  FlatMap(std::string name, nb::handle function, Position fan_out)
      : IndexStage(std::move(name), Venue::kUser), function_(function), fan_out_(fan_out) {}

  // The layout has two numbers for each position: the parent's slot, and the output of that.
  Routes route(PositionSpan positions) const override {
    Routes routes;
    Positions& needed = routes.branches.emplace_back().positions;
    for (const Position position : positions) {
      const auto [element, output] = split_epoch(position, fan_out_);
      const bool is_shared = !needed.empty() && needed.back() == element &&
                             routes.layout.back() < static_cast<size_t>(output);
      if (!is_shared) needed.push_back(element);
      routes.layout.insert(routes.layout.end(), {needed.size() - 1, static_cast<size_t>(output)});
    }
    return routes;
  }

  Block assemble(std::vector<Block> blocks, const Routes& routes,
                 Workspace& /*workspace*/) const override {
    ObjectBuilder result(routes.layout.size() / 2);
    nb::object outputs;
    FailurePtr failure;
    for (size_t i = 0; i < routes.layout.size(); i += 2) {
      const bool is_first = i == 0 || routes.layout[i] != routes.layout[i - 2];
      if (is_first) outputs = expand(blocks[0], routes.layout[i], failure);
      const size_t output = routes.layout[i + 1];
      if (outputs && output < items_of(outputs).size()) {
        PyObject* element = items_of(outputs)[output];
        result.add_element(is_first ? nb::borrow(element) : unshared(element));
      } else {
        result.add_gap(failure ? std::make_shared<Failure>(*failure) : nullptr);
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
      if (Py_SIZE(outputs.ptr()) <= fan_out_) return outputs;
      fail(ErrorKind::kValue, "The flat map made ", Py_SIZE(outputs.ptr()),
           " elements, which exceeds its max fan-out of ", fan_out_);
    } catch (const std::exception&) {
      failure = python_failure(name());
      return {};
    }
  }

  const WeakFunction function_;
  const Position fan_out_;
};

constexpr const char* kTaken = "next_index_in_buffer";

struct OutputsTrail final : Trail {
  OutputsTrail(Checkpoint before_input, Checkpoint of_input, size_t taken_at_first)
      : before(std::move(before_input)), input(std::move(of_input)), taken(taken_at_first) {}

  Json state_after(size_t slot) const override {
    return Json::Dict{{"parent", before.state()}, {kTaken, taken + slot}};
  }
  Origin origin(size_t /*slot*/) const override { return input.trail ? input.origin() : Origin(); }

  Checkpoint before;
  Checkpoint input;
  size_t taken;
};

class FlatMapStream final : public Stream {
 public:
  FlatMapStream(StreamPtr parent, const MeterPtr& meter, nb::handle function)
      : Stream(*parent, {meter}),
        input_(std::move(parent)),
        meter_(meter),
        function_(function),
        before_(input_.checkpoint()) {}

  Parcel next(size_t wanted) override {
    while (taken_ >= outputs_.size()) {
      check_interrupt();
      before_ = input_.checkpoint();
      if (!input_.fill(1)) return {};
      if (const FailurePtr failure = expand()) {
        before_ = input_.checkpoint();
        taken_ = 0;
        return {{nullptr, {{0, failure}}}, checkpoint().trail};
      }
    }
    const size_t count = std::min(wanted, outputs_.size() - taken_);
    const auto trail = std::make_shared<OutputsTrail>(before_, current_, taken_ + 1);
    return {slice(outputs_, std::exchange(taken_, taken_ + count), count), trail};
  }

  Checkpoint checkpoint() override {
    return {std::make_shared<OutputsTrail>(before_, current_, taken_), 0};
  }

  void restore(const Json& state) override {
    expect_state_keys(state, {"parent", kTaken}, meter_->name);
    taken_ = state_count(state, kTaken);
    input_.restore(state.at("parent"));
    before_ = input_.checkpoint();
    outputs_ = {};
    is_resumed_ = true;
  }

  void start() override { input_.stream().start(); }

 private:
  // Takes the slot under the cursor.
  FailurePtr expand() {
    if (!std::exchange(is_resumed_, false)) taken_ = 0;
    outputs_ = {};
    current_ = input_.here();
    FailurePtr failure = input_.failure_here();
    try {
      if (!failure) keep(outputs_of(function_.lock(), input_.block(), input_.slot(), *meter_));
    } catch (const std::exception&) {
      failure = python_failure(meter_->name);
      failure->origin = [input = current_] { return input.origin(); };
    }
    input_.advance(1);
    return failure;
  }

  void keep(nb::handle tuple) {
    ObjectBuilder builder(items_of(tuple).size());
    for (PyObject* output : items_of(tuple)) builder.add_element(nb::borrow(output));
    outputs_ = builder.finish();
    meter_->count(outputs_.rows(), outputs_.values ? payload_bytes(*outputs_.values) : 0, 0);
  }

  Cursor input_;
  const MeterPtr meter_;
  const WeakFunction function_;
  Checkpoint before_;
  Checkpoint current_;
  Block outputs_;
  size_t taken_ = 0;
  bool is_resumed_ = false;  // `taken_` is of an element that has yet to be expanded.
};

}  // namespace

IndexStagePtr make_flat_map(std::string name, nb::handle function, Position fan_out) {
  return std::make_shared<FlatMap>(std::move(name), function, fan_out);
}

StreamPtr make_flat_map_stream(StreamPtr parent, std::string name, nb::handle function) {
  return std::make_shared<FlatMapStream>(
      std::move(parent), std::make_shared<Meter>(std::move(name), Venue::kUser), function);
}

}  // namespace headrace::python
