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

// How a stream knows the states of a Python iterator.
enum class States {
  kPresent,   // Every checkpoint stands for the present one. No later stage may hold elements back.
  kCopied,    // One is copied after each element, which may be costly.
  kDeferred,  // After each element, get_state() gives a function that can spell that one out.
};

StreamPtr make_iterator_stream(std::string name, IteratorMethods methods, States states,
                               std::vector<OutlinePtr> parents);

}  // namespace headrace::python
