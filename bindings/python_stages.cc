#include "bindings/python_stages.h"

#include "bindings/errors.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/stages/select.h"

namespace headrace::python {
namespace {

class PythonSource final : public Source {
 public:
  PythonSource(std::string name, Venue venue, std::optional<Position> length, nb::handle get_one,
               nb::handle get_many)
      : Source(std::move(name), venue), length_(length), get_one_(get_one) {
    if (get_many.is_none()) return;
    get_many_.emplace(get_many);
    batching_ = Batching::kUntried;
  }

  bool takes_turns() const override { return !get_many_ && Source::takes_turns(); }

  Block read(PositionSpan positions, Workspace& /*workspace*/) const override {
    ObjectBuilder elements(positions.size());
    // Some sources return columns instead, which could pass for as many elements, but not for one.
    if (batching_ == Batching::kUntried)
      positions = positions.subspan(read_together(positions.first(1), elements));
    if (batching_ == Batching::kSound && !positions.empty())
      positions = positions.subspan(read_together(positions, elements));
    const nb::object get_one = get_one_.lock();
    for (const Position position : positions) {
      check_stop();
      try {
        elements.add_element(call(get_one, {integer(index_of(position)).ptr()}));
      } catch (const std::exception&) {
        elements.add_gap(python_failure(name()));
      }
    }
    return elements.finish();
  }

  Origin origin(Position position) const override {
    return {name(), index_of(position), false, false};
  }

 private:
  Position index_of(Position position) const {
    return length_ ? split_epoch(position, *length_).offset : position;
  }

  // Returns how many it has read: all or none. Reading one by one then finds those that fail.
  size_t read_together(PositionSpan positions, ObjectBuilder& elements) const {
    const nb::object indices = checked(PyList_New(0));
    for (const Position position : positions) {
      checked(PyList_Append(indices.ptr(), integer(index_of(position)).ptr()));
    }
    nb::object many;
    try {
      many = call(get_many_->lock(), {indices.ptr()});
    } catch (const PythonError&) {
      return 0;
    }
    const bool fits = PyList_Check(many.ptr()) && items_of(many).size() == positions.size();
    batching_ = fits && batching_ != Batching::kNone ? Batching::kSound : Batching::kNone;
    if (!fits) return 0;
    const nb::object fixed = checked(PyList_AsTuple(many.ptr()));
    for (PyObject* element : items_of(fixed)) elements.add_element(nb::borrow(element));
    return positions.size();
  }

  enum class Batching { kNone, kUntried, kSound };

  mutable Batching batching_ = Batching::kNone;  // The GIL guards this.
  const std::optional<Position> length_;
  const WeakFunction get_one_;
  std::optional<WeakFunction> get_many_;
};

// What a trace calls the work on one block. Statistics and errors name the single steps.
std::string block_name(const Steps& steps) {
  std::string name = "block";
  for (const auto& step : steps) name += (step == steps[0] ? " of " : ", ") + step->meter()->name;
  return name;
}

class PythonRun final : public ElementStage {
 public:
  explicit PythonRun(Steps steps)
      : ElementStage(block_name(steps), Venue::kUser), steps_(std::move(steps)) {}

  Block apply(const ColumnPtr& input, PositionSpan positions,
              Workspace& /*workspace*/) const override {
    drop_discarded();  // The new objects can then have the memory of the last ones.
    std::vector<Step::Caller> callers = callers_of(steps_);
    ObjectBuilder output(input->rows);
    for (size_t row = 0; row < input->rows; ++row) {
      check_stop();
      size_t step = 0;
      try {
        nb::object element = steps_[0]->fetch([&] { return export_row(*input, row); });
        for (; step < callers.size() && element && !element.is_none(); ++step) {
          element = callers[step](std::move(element), positions[row]);
        }
        output.add_element(element ? std::move(element) : nb::none());
      } catch (const std::exception&) {
        output.add_gap(python_failure(steps_[std::min(step, steps_.size() - 1)]->meter()->name));
      }
    }
    return output.finish();
  }

  std::vector<MeterPtr> listed_meters() const override { return meters_of(steps_); }

 private:
  const Steps steps_;
};

}  // namespace

SourcePtr make_python_source(std::string name, Venue venue, std::optional<Position> length,
                             nb::handle get_one, nb::handle get_many) {
  return std::make_shared<PythonSource>(std::move(name), venue, length, get_one, get_many);
}

ElementStagePtr make_python_run(Steps steps) {
  return std::make_shared<PythonRun>(std::move(steps));
}

IndexStagePtr make_python_select(std::string name, size_t parents, nb::handle select) {
  const auto selector = [function = WeakFunction(select),
                         count = static_cast<int64_t>(parents)](Position position) {
    const nb::object pair =
        checked(PySequence_Tuple(call(function.lock(), {integer(position).ptr()}).ptr()));
    if (items_of(pair).size() != 2)
      fail(ErrorKind::kValue, "a selection map must give a dataset's number and an index");
    const int64_t dataset = as_integer(items_of(pair)[0]);
    if (dataset < -count || dataset >= count) {
      fail(ErrorKind::kIndex, "the selection map chose dataset ", dataset, ", but there are only ",
           count);
    }
    return Selection{static_cast<size_t>((dataset + count) % count), as_integer(items_of(pair)[1])};
  };
  return make_select(std::move(name), Venue::kUser, parents, selector);
}

}  // namespace headrace::python
