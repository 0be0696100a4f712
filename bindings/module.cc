#include "bindings/errors.h"
#include "bindings/handles.h"
#include "bindings/numpy.h"

NB_MODULE(_native, module) {
  using namespace headrace::python;
  register_errors();
  load_numpy();
  install_python_host();
  // A script may end while a thread is stuck in its own function, and that thread's objects remain.
  nb::set_leak_warnings(false);
  bind_records(module);
  bind_stages(module);
  bind_plans(module);
  bind_streams(module);
  bind_merging(module);
  bind_packing(module);
  bind_readers(module);
  bind_workers(module);
  module.def("drop_discarded", drop_discarded);
}
