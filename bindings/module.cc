#include <vector>

#include "bindings/errors.h"
#include "bindings/handles.h"
#include "bindings/numpy.h"

namespace headrace::python {
namespace {

std::vector<void (*)(nb::module_&)>& areas() {
  static std::vector<void (*)(nb::module_&)> binders;
  return binders;
}

}  // namespace

Area::Area(void (*bind)(nb::module_&)) { areas().push_back(bind); }

}  // namespace headrace::python

NB_MODULE(_native, module) {
  using namespace headrace::python;
  register_errors();
  load_numpy();
  install_python_host();
  // A script may end while a thread is stuck in its own function, and that thread's objects remain.
  nb::set_leak_warnings(false);
  for (const auto bind : areas()) bind(module);
  module.def("drop_discarded", drop_discarded);
}
