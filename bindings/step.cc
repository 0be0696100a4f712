#include "bindings/step.h"

#include "bindings/gil_watch.h"
#include "bindings/objects.h"

namespace headrace::python {
namespace {

// Only the GIL's holder adds to a step's counters, so it can do without a locked instruction.
void add_under_gil(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

Step::Step(Kind kind, std::string name, nb::handle function, nb::handle seed)
    : kind_(kind),
      meter_(std::make_shared<Meter>(std::move(name), Venue::kUser)),
      function_(function),
      seed_(share(seed)) {
  meter_->times_itself = true;
}

nb::object Step::fetch(FunctionRef<nb::object()> make_element) const {
  const ExportSample sample(fetches_++);
  nb::object element = make_element();
  if (sample.is_taken()) meter_->add_help(sample.estimate());
  return element;
}

Step::Caller::~Caller() {
  if (generator_) step_->idle_generators_.push_back(std::move(generator_));
}

nb::object Step::Caller::operator()(nb::object element, int64_t index) {
  // Measuring every call of a quick function would slow it down.
  constexpr int kSampling = 17;  // No divisor of a usual batch size, whose first call is slower.
  if (!is_metering()) return apply(std::move(element), index);
  Meter& meter = *step_->meter_;
  const bool is_slow = meter.slow.load(std::memory_order_relaxed);
  nb::object result;
  if (step_->calls_++ % kSampling == 0 || is_slow) {
    const int weight = is_slow ? 1 : kSampling;
    {
      const MeterTimer timer(meter, weight);
      result = apply(std::move(element), index);
    }
    if (result) add_under_gil(meter.bytes, estimate_bytes(result) * weight);
  } else {
    result = apply(std::move(element), index);
  }
  add_under_gil(!result || result.is_none() ? meter.skips : meter.elements, 1);
  return result;
}

nb::object Step::Caller::apply(nb::object element, int64_t index) {
  if (step_->kind_ == Kind::kMapWithIndex)
    return call(function_, {integer(index).ptr(), element.ptr()});
  if (step_->kind_ == Kind::kRandomMap)
    return call(function_, {element.ptr(), generator_at(index).ptr()});
  nb::object result = call(function_, {element.ptr()});
  if (step_->kind_ != Kind::kFilter) return result;
  return checked(PyObject_IsTrue(result.ptr())) != 0 ? std::move(element) : nb::object();
}

nb::handle Step::Caller::generator_at(int64_t index) {
  static PyObject* const state_name = PyUnicode_InternFromString("state");
  std::vector<Reference>& idle = step_->idle_generators_;
  if (!generator_ && idle.empty()) {
    generator_ =
        share(call(imported("headrace._seeds", "rewindable_generator"), {step_->seed_.get()}));
  } else if (!generator_) {
    generator_ = std::move(idle.back());
    idle.pop_back();
  }
  enum Part { kGenerator, kBitGenerator, kState, kCounter };
  const Objects parts = items_of(generator_.get());
  checked(PyList_SetItem(parts[kCounter], 3, integer(index).release().ptr()));
  checked(PyObject_SetAttr(parts[kBitGenerator], state_name, parts[kState]));
  return parts[kGenerator];
}

std::vector<MeterPtr> meters_of(const Steps& steps) {
  std::vector<MeterPtr> meters;
  for (const auto& step : steps) meters.push_back(step->meter());
  return meters;
}

std::vector<Step::Caller> callers_of(const Steps& steps) {
  std::vector<Step::Caller> callers;
  callers.reserve(steps.size());
  for (const auto& step : steps) callers.emplace_back(*step);
  return callers;
}

}  // namespace headrace::python
