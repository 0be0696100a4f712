#include "bindings/python.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "bindings/gil_watch.h"
#include "headrace/base/host.h"

namespace headrace::python {
namespace {

struct Discarded {
  std::vector<void*> references;
  Discarded* next;
};

std::atomic<Discarded*> discarded{nullptr};

// An interpreter that is exiting ends its other threads with pthread_exit as they ask for the GIL.
// That would run our destructors without it, so such a thread sleeps here instead.
class ParkOnExit {
 public:
  ~ParkOnExit() {
    while (armed_) pause();
  }
  void disarm() { armed_ = false; }

 private:
  bool armed_ = true;
};

class PythonHost final : public Host {
 public:
  void* release() override { return std::exchange(released, true) ? nullptr : PyEval_SaveThread(); }

  void reacquire(void* token) override {
    const Nanoseconds asked = is_metering() ? wall_time() : 0;
    ParkOnExit park;
    PyEval_RestoreThread(static_cast<PyThreadState*>(token));
    park.disarm();
    released = false;
    if (asked != 0) count_gil_wait(asked, wall_time());
    if (PyErr_Occurred() == nullptr) show_thread();
  }

  void poll() override {
    if (released) return;
    drop_discarded();
    if (PyErr_CheckSignals() < 0) throw PythonInterruption(fetch_exception());
  }

  void spawn(const std::string& name, std::function<void()> body) override {
    const auto pending = std::make_shared<std::function<void()>>(std::move(body));
    const nb::object run = nb::cpp_function([pending, name] {
      constexpr size_t kLongestName = 15;
      pthread_setname_np(pthread_self(), name.substr(0, kLongestName).c_str());  // For profilers.
      std::exchange(*pending, nullptr)();
      drop_discarded();
    });
    call(imported("headrace._runtime", "spawn"), {make_message(name).ptr(), run.ptr()});
  }

 private:
  static thread_local inline bool released = false;
};

}  // namespace

void discard(std::vector<void*> references) {
  if (references.empty()) return;
  auto* entry = new Discarded{std::move(references), discarded.load()};
  while (!discarded.compare_exchange_weak(entry->next, entry)) {
  }
}

void drop_discarded() {
  while (discarded.load(std::memory_order_relaxed) != nullptr) {
    ParkOnExit park;
    for (Discarded* entry = discarded.exchange(nullptr); entry != nullptr;) {
      for (void* reference : entry->references) Py_DECREF(static_cast<PyObject*>(reference));
      delete std::exchange(entry, entry->next);
    }
    park.disarm();
  }
}

Reference share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* reference) { discard({reference}); }};
}

nb::object fetch_exception() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return nb::steal(value);
}

void restore_exception(nb::handle exception) {
  PyErr_Restore(exception.type().inc_ref().ptr(), exception.inc_ref().ptr(),
                PyException_GetTraceback(exception.ptr()));
}

void throw_pending() {
  const bool interrupts = (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) ||
                           PyErr_ExceptionMatches(PyExc_SystemExit)) &&
                          syscall(SYS_gettid) == getpid();
  if (interrupts) throw PythonInterruption(fetch_exception());
  throw PythonError(fetch_exception());
}

nb::object call(nb::handle function, std::initializer_list<PyObject*> arguments) {
  show_thread();
  ParkOnExit park;
  PyObject* result =
      PyObject_Vectorcall(function.ptr(), arguments.begin(), arguments.size(), nullptr);
  park.disarm();
  if (result != nullptr || !PyErr_ExceptionMatches(PyExc_Exception) ||
      PyErr_ExceptionMatches(PyExc_StopIteration)) {
    return checked(result);
  }
  // The frames of a user's exception may well hold the iterator, so that has to own the exception.
  const nb::object exception = fetch_exception();
  const nb::object attributes = checked(PyObject_GenericGetDict(exception.ptr(), nullptr));
  if (PyDict_GetItemString(attributes.ptr(), "_is_interruption") != nullptr)
    throw PythonInterruption(exception);
  if (PyObject_HasAttrString(function.ptr(), "headrace_failures") == 0)
    throw PythonError(exception);
  throw PythonError(
      call(imported("headrace._runtime", "Ticket"), {function.ptr(), exception.ptr()}));
}

nb::object Raised::exception_object() const {
  return PyExceptionInstance_Check(object_.get()) ? nb::borrow(object_.get())
                                                  : call(object_.get(), {});
}

nb::object imported(const char* module, const char* name) {
  return checked(PyObject_GetAttrString(checked(PyImport_ImportModule(module)).ptr(), name));
}

WeakFunction::WeakFunction(nb::handle function)
    : weak_(share(checked(PyWeakref_NewRef(function.ptr(), nullptr)))) {}

nb::object WeakFunction::lock() const {
  nb::object function = checked(PyObject_CallNoArgs(weak_.get()));
  if (function.is_none()) throw Stopped();
  return function;
}

int64_t as_integer(nb::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0)
    fail(ErrorKind::kOverflow, "an index lies beyond the limit of 2**63 positions");
  if (value == -1 && PyErr_Occurred() != nullptr) throw_pending();
  return value;
}

std::string_view text_of(nb::handle object) {
  if (PyBytes_Check(object.ptr())) {
    return {PyBytes_AS_STRING(object.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(object.ptr()))};
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) throw_pending();
  return {text, static_cast<size_t>(size)};
}

nb::object make_bytes(std::string_view bytes) {
  return checked(PyBytes_FromStringAndSize(bytes.data(), std::ssize(bytes)));
}

nb::object make_message(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void install_python_host() { install_host(new PythonHost); }

}  // namespace headrace::python
