#include "bindings/errors.h"
#include "bindings/flat_map.h"
#include "bindings/gil_watch.h"
#include "bindings/handles.h"
#include "bindings/iterator_stream.h"
#include "bindings/json.h"
#include "bindings/objects.h"
#include "bindings/step_stream.h"
#include "headrace/base/trace.h"
#include "headrace/engine/ahead_stream.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/map_stream.h"
#include "headrace/stages/batch_stream.h"
#include "headrace/stages/counted_streams.h"
#include "headrace/stages/skip_errors.h"
#include "headrace/stages/window_shuffle.h"

namespace headrace::python {
namespace {

using StreamHandle = Handle<StreamPtr>;
using OutlineHandle = Handle<OutlinePtr>;

// Shows in the trace for how long a call of next() holds up the consumer.
class TracedWait {
 public:
  TracedWait() : begin_(trace::is_on() ? wall_time() : 0) {}
  ~TracedWait() {
    if (begin_ == 0) return;
    if (const Nanoseconds end = wall_time(); end - begin_ > kMoment)
      trace::span("consumer", "next", begin_, end);
  }

 private:
  const Nanoseconds begin_;
};

nb::object next_element(Iterator& iterator) {
  const TracedWait wait;
  const DropsDiscarded drops;
  // Before an element is taken, which a signal during the logging would lose.
  if (const std::optional<Stall> stall = iterator.take_stall()) {
    call(imported("headrace._tuning", "report_stall"),
         {nb::int_(stall->waited).ptr(), nb::int_(stall->elapsed).ptr()});
  }
  std::optional<Element> element;
  try {
    element = iterator.next();
  } catch (const Error&) {
    call(imported("headrace._runtime", "leave_if_exiting"), {});
    throw;
  }
  log_notices();
  if (!element) throw nb::stop_iteration();
  if (element->failure) raise_failure(*element->failure);
  const ExportSample sample(iterator.delivered());
  nb::object made = element->column ? export_row(*element->column, element->row) : nb::none();
  if (sample.is_taken()) iterator.outline()->meter->export_time += sample.estimate();
  return made;
}

void bind_outline(nb::module_& module) {
  const auto meter = [](const OutlineHandle& outline) -> const Meter& {
    return *outline.pointer->meter;
  };
  nb::class_<OutlineHandle>(module, "Outline")
      .def_prop_ro("name",
                   [=](const OutlineHandle& self) { return make_message(meter(self).name); })
      .def_prop_ro("detail",
                   [=](const OutlineHandle& self) { return make_message(meter(self).detail); })
      .def_prop_ro("runs_python",
                   [=](const OutlineHandle& self) { return meter(self).venue == Venue::kUser; })
      .def_prop_ro("elements",
                   [=](const OutlineHandle& self) { return meter(self).elements.load(); })
      .def_prop_ro("bytes", [=](const OutlineHandle& self) { return meter(self).bytes.load(); })
      .def_prop_ro("skips", [=](const OutlineHandle& self) { return meter(self).skips.load(); })
      .def_prop_ro("nanoseconds",
                   [=](const OutlineHandle& self) {
                     const Meter& times = meter(self);
                     return std::vector<Nanoseconds>{times.cpu_time,       times.wall_time,
                                                     times.core_wait_time, times.lock_held_time,
                                                     times.lock_wait_time, times.export_time};
                   })
      .def_prop_ro(
          "tallies",
          [=](const OutlineHandle& self) {
            nb::list tallies;
            for (const auto& [quantity, subject, amount] : meter(self).tallies()) {
              tallies.append(nb::make_tuple(make_message(quantity), make_message(subject), amount));
            }
            return tallies;
          })
      .def_prop_ro("parents", [](const OutlineHandle& self) {
        std::vector<OutlineHandle> parents;
        for (const OutlinePtr& parent : self.pointer->parents) parents.push_back({parent});
        return parents;
      });
}

void bind_iterator(nb::module_& module) {
  nb::class_<Iterator>(module, "Iterator", nb::is_weak_referenceable())
      .def("__init__", [](Iterator* self,
                          StreamHandle& stream) { new (self) Iterator(std::move(stream.pointer)); })
      .def("next", next_element)
      // A method for the class that holds one as `_engine`, so that a bound one keeps that alive.
      .def("next_of_owner",
           [](nb::handle owner) {
             static PyObject* const name = PyUnicode_InternFromString("_engine");
             const nb::object engine = checked(PyObject_GetAttr(owner.ptr(), name));
             return next_element(nb::cast<Iterator&>(engine));
           })
      .def("state",
           [](const Iterator& self) {
             const DropsDiscarded drops;
             return from_json(self.state());
           })
      .def(
          "restore",
          [](Iterator& self, nb::handle state) {
            const DropsDiscarded drops;
            self.restore(to_json(state));
          },
          nb::arg("state").none())
      .def("start", &Iterator::start)
      .def("close", &Iterator::close, nb::call_guard<DropsDiscarded>())
      .def_prop_ro("outline", [](const Iterator& self) { return handle_of(self.outline()); })
      .def_prop_ro("delivered", &Iterator::delivered)
      .def_prop_ro("waited_nanoseconds", &Iterator::waited);
}

// A stream has one reader, so whatever is made from a handle empties it.
void bind_streams(nb::module_& module) {
  bind_outline(module);
  nb::class_<DropLimits>(module, "DropLimits").def(nb::init<double, double>());
  nb::enum_<States>(module, "States")
      .value("PRESENT", States::kPresent)
      .value("COPIED", States::kCopied)
      .value("DEFERRED", States::kDeferred);
  nb::class_<StreamHandle>(module, "Stream")
      .def_prop_ro("is_native",
                   [](const StreamHandle& self) { return self.pointer->venue() == Venue::kNative; })

      .def("steps",
           [](StreamHandle& self, const std::vector<Handle<Steps::value_type>>& steps, int64_t lane,
              int64_t lanes, DropLimits limits) {
             return handle_of(make_step_stream(std::move(self.pointer), pointers_of(steps), lane,
                                               lanes, limits));
           })
      .def("batch",
           [](StreamHandle& self, size_t size, bool drop_remainder,
              const Handle<CollatorPtr>& collator, const Resources& resources) {
             return handle_of(make_batch_stream(std::move(self.pointer), size, drop_remainder,
                                                collator.pointer, resources.threads));
           })
      .def("window_shuffle",
           [](StreamHandle& self, size_t size, uint32_t seed, bool reverse) {
             return handle_of(
                 make_window_shuffle_stream(std::move(self.pointer), size, seed, reverse));
           })
      .def("repeat",
           [](StreamHandle& self, int64_t epochs) {
             return handle_of(make_repeat_stream(std::move(self.pointer), epochs));
           })
      .def("limit",
           [](StreamHandle& self, int64_t count) {
             return handle_of(make_limit_stream(std::move(self.pointer), count));
           })
      .def("skip_errors",
           [](StreamHandle& self, double max_fraction) {
             return handle_of(make_skip_errors_stream(std::move(self.pointer), max_fraction));
           })
      .def("flat_map",
           [](StreamHandle& self, std::string name, nb::handle function) {
             return handle_of(
                 make_flat_map_stream(std::move(self.pointer), std::move(name), function));
           })
      .def("prefetch",
           [](StreamHandle& self, const Resources& resources, size_t least, size_t most) {
             return handle_of(
                 make_prefetch_stream(std::move(self.pointer), {least, most}, resources));
           })
      .def("ahead", [](StreamHandle& self, const Resources& resources) {
        return handle_of(make_ahead_stream(std::move(self.pointer), resources));
      });
  module.def("map_stream", [](const Handle<NodePtr>& plan, Position length,
                              const Resources& resources, bool keep_holes, size_t user_threads,
                              size_t user_buffer, size_t unit, size_t fixed_block_slots,
                              DropLimits limits) {
    return handle_of(make_map_stream(plan.pointer, length,
                                     {user_threads, user_buffer, unit, fixed_block_slots, limits},
                                     resources, keep_holes));
  });
  module.def("iterator_stream", [](std::string name, nb::handle next, nb::handle get_state,
                                   nb::handle set_state, nb::handle start_prefetch, States states,
                                   const std::vector<OutlineHandle>& parents) {
    IteratorMethods methods{WeakFunction(next), WeakFunction(get_state), WeakFunction(set_state),
                            WeakFunction(start_prefetch)};
    return handle_of(
        make_iterator_stream(std::move(name), std::move(methods), states, pointers_of(parents)));
  });
  bind_iterator(module);
}

const Area kStreamsArea(bind_streams);

}  // namespace
}  // namespace headrace::python
