#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>

#include "headrace/base/error.h"
#include "headrace/base/function_ref.h"

namespace headrace {

// The language runtime that embeds the engine. Its threads hold a lock (Python's GIL) that the
// engine gives up whenever it waits or computes. This base class serves plain C++ programs.
//
// No method is called while one of the engine's mutexes is held.
class Host {
 public:
  virtual ~Host() = default;

  // Gives up the host's lock if this thread holds it. Returns what reacquire() needs, or null.
  virtual void* release() { return nullptr; }
  virtual void reacquire(void* /*token*/) {}

  // Throws an Interruption if the user has asked for one.
  virtual void poll() {}

  // Starts a thread that may run the host's code, and holds its lock.
  virtual void spawn(const std::string& name, std::function<void()> body);
};

// The installed host; but on the engine's own threads, always this base class.
Host& host();

// Call before any other use of the library. `host` must never be destroyed.
void install_host(Host* host);

// Starts a detached thread that takes no signals.
void spawn_native(const std::string& name, std::function<void()> body);

// Whether spawn_native() started this thread.
bool is_engine_thread();

// Lets the host's other threads run for as long as it lives.
class HostReleased {
 public:
  explicit HostReleased(bool wanted = true) : token_(wanted ? host().release() : nullptr) {}
  ~HostReleased() {
    if (token_ != nullptr) host().reacquire(token_);
  }
  HostReleased(const HostReleased&) = delete;
  HostReleased& operator=(const HostReleased&) = delete;

 private:
  void* token_;
};

// The Interruption of work whose result nobody wants any more.
class Stopped : public Interruption {};

// While it lives, setting `flag` interrupts this thread at its next check. Null shields the thread
// from any outer scope.
class StopScope {
 public:
  explicit StopScope(const std::atomic<bool>* flag);
  ~StopScope();
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;

  // The flag of this thread's innermost scope, or null.
  static const std::atomic<bool>* current();

 private:
  const std::atomic<bool>* outer_;
};

// Throws Stopped if this thread's flag is set.
void check_stop();

// Throws if this thread's flag is set or the host wants it interrupted.
void check_interrupt();

// Waits a few hundredths of a second at most for `ready`, without the host's lock, then checks for
// interruptions. `lock` is held on return, but not after a throw.
void wait_briefly(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                  FunctionRef<bool()> ready);

// Repeats wait_briefly() until `ready`.
void wait_interruptibly(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                        FunctionRef<bool()> ready);

// Sleeps until `ready`, without the host's lock. For the engine's own idle threads.
void wait_idly(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
               FunctionRef<bool()> ready);

// Runs long native work on another thread while this one waits interruptibly. On an interruption
// the work's StopScope is set, and its end awaited.
void run_interruptibly(FunctionRef<void()> work);

}  // namespace headrace
