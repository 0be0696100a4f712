#pragma once

#include <optional>
#include <vector>

#include "bindings/python.h"
#include "headrace/base/function_ref.h"
#include "headrace/plan/meter.h"

namespace headrace::python {

// A user's function that takes one element at a time.
class Step {
 public:
  // kMapAll is the map of a DataLoader, which is called for None too.
  enum class Kind { kMap, kMapAll, kMapWithIndex, kRandomMap, kFilter };

  // `seed` is for kRandomMap.
  Step(Kind kind, std::string name, nb::handle function, nb::handle seed);

  Kind kind() const { return kind_; }
  bool takes_none() const { return kind_ == Kind::kFilter || kind_ == Kind::kMapAll; }
  const MeterPtr& meter() const { return meter_; }

  // Turning an element into Python's objects counts as part of the step that needs it.
  nb::object fetch(FunctionRef<nb::object()> make_element) const;

  // Calls the function for one thread, for as long as it lives.
  class Caller {
   public:
    explicit Caller(const Step& step) : step_(&step), function_(step.function_.lock()) {}
    Caller(Caller&&) = default;
    ~Caller();

    // Null if a filter drops the element. `index` also sets the random generator.
    nb::object operator()(nb::object element, int64_t index);

   private:
    nb::object apply(nb::object element, int64_t index);
    nb::handle generator_at(int64_t index);

    const Step* step_;
    nb::object function_;
    Reference generator_;
  };

 private:
  Kind kind_;
  MeterPtr meter_;
  WeakFunction function_;
  Reference seed_;
  // The GIL guards these.
  mutable std::vector<Reference> idle_generators_;
  mutable uint64_t calls_ = 0;
  mutable uint64_t fetches_ = 0;
};

using Steps = std::vector<std::shared_ptr<const Step>>;

std::vector<MeterPtr> meters_of(const Steps& steps);
std::vector<Step::Caller> callers_of(const Steps& steps);

}  // namespace headrace::python
