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
    if (!get_many.is_none()) get_many_.emplace(get_many);
  }

  Block read(PositionSpan positions, Workspace& /*workspace*/) const override {
    ObjectBuilder elements(positions.size());
    if (const nb::object many = read_together(positions)) {
      for (PyObject* element : items_of(many)) elements.add_element(nb::borrow(element));
      return elements.finish();
    }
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

  // Null if the elements have to be read one by one, which also finds those that fail.
  nb::object read_together(PositionSpan positions) const {
    if (!get_many_) return {};
    const nb::object indices = checked(PyList_New(0));
    for (const Position position : positions)
      checked(PyList_Append(indices.ptr(), integer(index_of(position)).ptr()));
    try {
      nb::object many = call(get_many_->lock(), {indices.ptr()});
      // Anything else, such as a dict of columns, is a batch in some other layout.
      const bool is_list = PyList_Check(many.ptr()) || PyTuple_Check(many.ptr());
      return is_list && items_of(many).size() == positions.size()
                 ? checked(PySequence_Tuple(many.ptr()))
                 : nb::object();
    } catch (const PythonError&) {
      return {};
    }
  }

  const std::optional<Position> length_;
  const WeakFunction get_one_;
  std::optional<WeakFunction> get_many_;
};

class PythonRun final : public ElementStage {
 public:
  explicit PythonRun(Steps steps)
      : ElementStage(steps.at(0)->meter()->name, Venue::kUser), steps_(std::move(steps)) {}

  Block apply(const ColumnPtr& input, PositionSpan positions,
              Workspace& /*workspace*/) const override {
    drop_discarded();  // The new objects can then have the memory of the last ones.
    std::vector<Step::Caller> callers = callers_of(steps_);
    ObjectBuilder output(input->rows);
    for (size_t row = 0; row < input->rows; ++row) {
      check_stop();
      size_t step = 0;
      try {
        nb::object element = export_row(*input, row);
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
