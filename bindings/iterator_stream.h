#pragma once

#include "bindings/python.h"
#include "headrace/plan/stream.h"

namespace headrace::python {

struct IteratorMethods {
  WeakFunction next;
  WeakFunction get_state;
  WeakFunction set_state;
  WeakFunction start_prefetch;
};

// A Python iterator as a stream. Its state may be costly, so it is copied after each element only
// with `keeps_history`, which any stage needs that holds elements back. Otherwise every checkpoint
// stands for the iterator's present state.
StreamPtr make_iterator_stream(std::string name, IteratorMethods methods, bool keeps_history,
                               std::vector<OutlinePtr> parents);

}  // namespace headrace::python
