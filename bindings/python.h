#pragma once

#include <nanobind/nanobind.h>

#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "headrace/base/error.h"

// The rules for Python objects inside the engine. Unless it says otherwise, everything in this
// folder needs the GIL.
namespace headrace::python {

namespace nb = nanobind;

// Hands references to the next thread that calls drop_discarded(). Needs no GIL and runs no Python,
// so it is safe on the pool's threads and under any mutex.
void discard(std::vector<void*> references);
void drop_discarded();

// A reference that any thread may copy and destroy.
using Reference = std::shared_ptr<PyObject>;
Reference share(nb::handle object);

// A Python exception on its way through the engine.
struct Raised {
  // Takes the exception, or a ticket for it: a function that returns it.
  explicit Raised(nb::handle object) : object_(share(object)) {}
  nb::object exception_object() const;

 private:
  Reference object_;
};
struct PythonError final : std::exception, Raised {
  using Raised::Raised;
};
struct PythonInterruption final : Interruption, Raised {
  using Raised::Raised;
};

// Takes the pending Python exception, with its traceback.
nb::object fetch_exception();
void restore_exception(nb::handle exception);

// Throws the pending Python exception. What a signal handler may have raised, such as
// KeyboardInterrupt or SystemExit on the main thread, is an interruption and uses up no element.
[[noreturn]] void throw_pending();

inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw_pending();
  return nb::steal(result);
}

inline int checked(int status) {
  if (status < 0) throw_pending();
  return status;
}

// The one way to run Python code from the engine.
nb::object call(nb::handle function, std::initializer_list<PyObject*> arguments);

// A name from one of our Python modules, or another.
nb::object imported(const char* module, const char* name);

// A user's function. The garbage collector cannot see into the engine, so a strong reference would
// keep alive for ever any object that both owns an iterator and lends it a method.
class WeakFunction {
 public:
  explicit WeakFunction(nb::handle function);

  // Throws Stopped if its owner has gone.
  nb::object lock() const;

 private:
  Reference weak_;
};

inline nb::object integer(int64_t value) { return checked(PyLong_FromLongLong(value)); }
int64_t as_integer(nb::handle object);

// The bytes of a `bytes`, or the UTF-8 of a `str`, for as long as the object lives.
std::string_view text_of(nb::handle object);

nb::object make_bytes(std::string_view bytes);

// For messages: what is not UTF-8 is escaped.
nb::object make_message(std::string_view text);

// Makes the engine give up the GIL, answer signals and start its threads as Python's.
void install_python_host();

}  // namespace headrace::python
