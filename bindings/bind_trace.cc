#include "bindings/handles.h"
#include "headrace/base/host.h"
#include "headrace/base/trace.h"

namespace headrace::python {
namespace {

void bind_trace(nb::module_& module) {
  module.def("start_trace", [](const nb::bytes& path, const nb::bytes& process_name,
                               uint64_t most_bytes, bool joins) {
    (joins ? trace::join : trace::start)(std::string(text_of(path)),
                                         std::string(text_of(process_name)), most_bytes);
  });
  module.def("flush_trace", trace::flush);
  module.def("finish_trace", trace::finish, nb::call_guard<HostReleased>());
}

const Area kTraceArea(bind_trace);

}  // namespace
}  // namespace headrace::python
