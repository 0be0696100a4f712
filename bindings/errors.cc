#include "bindings/errors.h"

#include "headrace/base/host.h"
#include "headrace/plan/notice.h"
#include "headrace/plan/run_stage.h"

namespace headrace::python {
namespace {

PyObject* builtin_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kType: return PyExc_TypeError;
    case ErrorKind::kKey: return PyExc_KeyError;
    case ErrorKind::kIndex: return PyExc_IndexError;
    case ErrorKind::kOverflow: return PyExc_OverflowError;
    case ErrorKind::kRuntime: return PyExc_RuntimeError;
    default: return PyExc_ValueError;
  }
}

nb::object make_path(const std::string& path) {
  if (path.empty()) return nb::none();
  return checked(PyUnicode_DecodeFSDefaultAndSize(path.data(), std::ssize(path)));
}

// Rethrows any exception that is none of ours.
nb::object to_python(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Raised& raised) {
    return raised.exception_object();
  } catch (const DataError& error) {
    const nb::object record = error.record() ? integer(*error.record()) : nb::none();
    return call(imported("headrace._errors", "DataError"),
                {make_message(error.what()).ptr(), make_path(error.path()).ptr(), record.ptr()});
  } catch (const SystemError& error) {
    return call(imported("headrace._errors", "file_error"),
                {integer(error.code()).ptr(), make_path(error.path()).ptr()});
  } catch (const Error& error) {
    return call(builtin_type(error.kind()), {make_message(error.what()).ptr()});
  } catch (const std::bad_alloc&) {
    return call(PyExc_MemoryError, {});
  }
}

std::string describe_place(const Failure& failure) {
  std::string text = concat("Raised by the stage ", failure.stage);
  const Origin origin = failure.origin ? failure.origin() : Origin();
  if (origin.source.empty()) return text;
  return concat(text,
                origin.starts_batch ? ", for the batch that begins with record " : ", for record ",
                origin.record, " of ", origin.source);
}

// With notes on where it arose.
nb::object exception_of(const Failure& failure) {
  nb::object exception;
  try {
    rethrow(failure);
  } catch (const std::exception&) {
    exception = to_python(std::current_exception());
  }
  if (failure.ends_stream) return exception;
  const nb::object add_note = imported("headrace._errors", "add_note");
  if (!failure.stage.empty())
    call(add_note, {exception.ptr(), make_message(describe_place(failure)).ptr()});
  if (!failure.remark.empty())
    call(add_note, {exception.ptr(), make_message(failure.remark).ptr()});
  return exception;
}

}  // namespace

void register_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    restore_exception(to_python(thrown));
  });
}

FailurePtr python_failure(const std::string& stage) {
  FailurePtr failure = current_failure(stage);
  try {
    throw;
  } catch (const PythonError& error) {
    const nb::object exception = error.exception_object();
    failure->ends_stream = PyErr_GivenExceptionMatches(exception.ptr(), PyExc_StopIteration) != 0;
    failure->is_skippable =
        !failure->ends_stream &&
        call(imported("headrace._runtime", "is_skippable"), {exception.ptr()}).is(Py_True);
  } catch (const std::exception&) {
    return failure;
  }
  return failure;
}

void log_notices() {
  for (const Notice& notice : take_notices()) {
    nb::object exception = nb::none();
    try {
      if (notice.failure) exception = exception_of(*notice.failure);
    } catch (const Stopped&) {
      exception = to_python(notice.failure->error);  // Its pipeline has gone, and its origin too.
    }
    call(imported("headrace._runtime", "log_notice"),
         {make_message(notice.text).ptr(), exception.ptr()});
  }
}

void raise_failure(const Failure& failure) {
  // As a PythonError it would stay among the discarded references, with the frames that it gains.
  restore_exception(exception_of(failure));
  throw nb::python_error();
}

}  // namespace headrace::python
