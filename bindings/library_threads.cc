#include "bindings/library_threads.h"

#include <pthread.h>

#include <thread>

#include "bindings/handles.h"
#include "headrace/base/fork.h"
#include "headrace/base/host.h"

namespace headrace::python {
namespace {

// As many threads as there have been callers at once. An idle one has no part in the interpreter,
// so it can sleep through its exit.
class LibraryThreads {
 public:
  void run(FunctionRef<void()> work) {
    std::unique_lock lock(mutex_);
    wait_interruptibly(lock, changed_, [this] { return pauses_ == 0 || has_ended_; });
    if (has_ended_) throw Stopped();
    if (idle_.empty()) hire();
    Helper& helper = *idle_.back();
    idle_.pop_back();
    ++busy_;
    helper.work = &work;
    helper.changed.notify_one();
    helper.changed.wait(lock, [&] { return helper.work == nullptr; });
    const std::exception_ptr error = std::exchange(helper.error, nullptr);
    idle_.push_back(&helper);
    if (--busy_ == 0) changed_.notify_all();
    if (error) std::rethrow_exception(error);
  }

  // Waits for the calls under way. One that a fork cut off could leave a library's lock taken, and
  // one that returned to an interpreter that has gone would abort the process.
  void pause(bool for_good) {
    std::unique_lock lock(mutex_);
    ++pauses_;
    has_ended_ |= for_good;
    wait_idly(lock, changed_, [this] { return busy_ == 0; });
  }

  void resume() {
    const std::lock_guard lock(mutex_);
    --pauses_;
    changed_.notify_all();
  }

 private:
  struct Helper {
    std::condition_variable changed;
    const FunctionRef<void()>* work = nullptr;
    std::exception_ptr error;
  };

  // The new thread takes no signals, since the engine's thread that starts it takes none.
  void hire() {
    auto helper = std::make_shared<Helper>();
    std::thread([this, helper] { serve(*helper); }).detach();
    idle_.push_back(helper.get());
  }

  void serve(Helper& helper) {
    pthread_setname_np(pthread_self(), "headrace-python");
    std::unique_lock lock(mutex_);
    while (true) {
      helper.changed.wait(lock, [&] { return helper.work != nullptr; });
      lock.unlock();
      const PyGILState_STATE state = PyGILState_Ensure();
      try {
        drop_discarded();
        (*helper.work)();
      } catch (const std::exception&) {
        helper.error = std::current_exception();
      }
      PyGILState_Release(state);
      lock.lock();
      helper.work = nullptr;
      helper.changed.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Helper*> idle_;
  size_t busy_ = 0;
  size_t pauses_ = 0;
  bool has_ended_ = false;
};

// Takes the GIL back for a thread of Python's that may be within a HostReleased.
class GilRetaken {
 public:
  GilRetaken() {
    PyThreadState* own = PyGILState_GetThisThreadState();
    was_released_ = own != _PyThreadState_UncheckedGet();
    if (was_released_) host().reacquire(own);
  }
  ~GilRetaken() {
    if (was_released_) host().release();
  }
  GilRetaken(const GilRetaken&) = delete;
  GilRetaken& operator=(const GilRetaken&) = delete;

 private:
  bool was_released_;
};

void bind_library_threads(nb::module_& module) {
  module.def("pause_library_calls",
             [](bool for_good) { per_process<LibraryThreads>().pause(for_good); });
  module.def("resume_library_calls", [] { per_process<LibraryThreads>().resume(); });
}

const Area kLibraryThreadsArea(bind_library_threads);

}  // namespace

void with_gil(FunctionRef<void()> work) {
  if (is_engine_thread()) return per_process<LibraryThreads>().run(work);
  const GilRetaken retaken;
  work();
}

}  // namespace headrace::python
