#include "bindings/gil_watch.h"

#include <nanobind/stl/tuple.h>

#include <chrono>
#include <list>
#include <thread>

#include "bindings/handles.h"
#include "headrace/base/fork.h"
#include "headrace/base/host.h"
#include "headrace/base/trace.h"

namespace headrace::python {
namespace {

// From any thread.
bool holds_gil(const PyThreadState* thread) {
#if PY_VERSION_HEX < 0x030C0000
  return _PyThreadState_UncheckedGet() == thread;
#else
  return thread->_status.active != 0;
#endif
}

struct WatchedThread {
  const PyThreadState* state;
  std::atomic<Nanoseconds>* held;
};

class GilWatch {
 public:
  void set_running(bool wanted) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_running_, wanted) == wanted) return;
    const uint64_t shift = ++shift_;
    if (wanted) spawn_native("headrace-watch", [this, shift] { watch(shift); });
  }

  void add(const WatchedThread* thread) {
    const std::scoped_lock lock(mutex_);
    threads_.push_back(thread);
  }

  void remove(const WatchedThread* thread) {
    const std::scoped_lock lock(mutex_);
    threads_.remove(thread);
  }

  std::atomic<Nanoseconds> watched{0};
  std::atomic<Nanoseconds> held{0};
  std::atomic<Nanoseconds> waited{0};

 private:
  void watch(uint64_t shift) {
    constexpr Nanoseconds kTracedEvery = 50 * kMillisecond;
    Nanoseconds held_then = held;
    for (Nanoseconds last = wall_time(), traced = last;;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const Nanoseconds now = wall_time();
      if (!look(shift, now - std::exchange(last, now))) return;
      if (now - traced < kTracedEvery) continue;
      trace::counter("GIL held, %", 100 * (held - held_then) / (now - traced));
      held_then = held;
      traced = now;
    }
  }

  bool look(uint64_t shift, Nanoseconds passed) {
    const std::scoped_lock lock(mutex_);
    if (shift != shift_) return false;
    watched += passed;
    for (const WatchedThread* thread : threads_) {
      if (!holds_gil(thread->state)) continue;
      *thread->held += passed;
      held += passed;
      break;
    }
    return true;
  }

  std::mutex mutex_;
  std::list<const WatchedThread*> threads_;
  bool is_running_ = false;
  uint64_t shift_ = 0;  // A watching thread ends when this changes.
};

void bind_gil_watch(nb::module_& module) {
  nb::enum_<Metering>(module, "Metering")
      .value("OFF", Metering::kOff)
      .value("ON", Metering::kOn)
      .value("CLOSE", Metering::kClose);
  module.def("set_metering", [](Metering level) {
    per_process<GilWatch>().set_running(level == Metering::kClose);
    metering = level;
    show_thread();
  });
  module.def("gil_nanoseconds", [] {
    const auto& watch = per_process<GilWatch>();
    return std::tuple(watch.watched.load(), watch.held.load(), watch.waited.load());
  });
}

const Area kGilWatchArea(bind_gil_watch);

}  // namespace

void enlist_thread() {
  thread_local std::pair<uint64_t, uint64_t> enlisted;
  PyThreadState* state = PyThreadState_Get();
  const std::pair identity(fork_generation(), PyThreadState_GetID(state));
  if (std::exchange(enlisted, identity) == identity) return;
  // Python clears this dict before it frees the thread's state, and before the thread ends.
  PyObject* belongings = PyThreadState_GetDict();
  auto* thread = new WatchedThread{state, &lock_held_by_this_thread()};
  PyObject* token = PyCapsule_New(thread, nullptr, [](PyObject* capsule) {
    const auto* ended = static_cast<WatchedThread*>(PyCapsule_GetPointer(capsule, nullptr));
    per_process<GilWatch>().remove(ended);
    delete ended;
  });
  if (token == nullptr) {
    delete thread;
    return PyErr_Clear();
  }
  per_process<GilWatch>().add(thread);
  if (belongings != nullptr && PyDict_SetItemString(belongings, "headrace.watch", token) < 0)
    PyErr_Clear();
  Py_DECREF(token);
}

void count_gil_wait(Nanoseconds begin, Nanoseconds end) {
  if (end - begin <= kMoment) return;
  add_lock_wait(end - begin);
  per_process<GilWatch>().waited += end - begin;
  if (trace::is_on()) trace::span("wait", "waiting for the GIL", begin, end);
}

}  // namespace headrace::python
