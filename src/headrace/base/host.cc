#include "headrace/base/host.h"

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <memory>
#include <thread>
#include <utility>

namespace headrace {
namespace {

constexpr std::chrono::milliseconds kBriefWait{20};

Host* installed_host = nullptr;
thread_local bool is_native_thread = false;
thread_local const std::atomic<bool>* stop_flag = nullptr;

// A new thread inherits its creator's signal mask, so the creator blocks them for a moment.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) {
      sigdelset(&blocked, fault);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_{};
};

// The host's lock is never awaited while `lock` is held: its holder may be waiting for `lock`.
void without_host(std::unique_lock<std::mutex>& lock, FunctionRef<void()> wait) {
  lock.unlock();
  const HostReleased released;
  lock.lock();
  wait();
  lock.unlock();
}

}  // namespace

void Host::spawn(const std::string& name, std::function<void()> body) {
  spawn_native(name, std::move(body));
}

Host& host() {
  static auto* const plain = new Host;
  return is_native_thread || installed_host == nullptr ? *plain : *installed_host;
}

bool is_engine_thread() { return is_native_thread; }

void install_host(Host* host) { installed_host = host; }

void spawn_native(const std::string& name, std::function<void()> body) {
  constexpr size_t kLongestName = 15;
  const SignalsBlocked blocked;
  std::thread([name = name.substr(0, kLongestName), body = std::move(body)] {
    pthread_setname_np(pthread_self(), name.c_str());
    is_native_thread = true;
    body();
  }).detach();
}

StopScope::StopScope(const std::atomic<bool>* flag) : outer_(std::exchange(stop_flag, flag)) {}

StopScope::~StopScope() { stop_flag = outer_; }

const std::atomic<bool>* StopScope::current() { return stop_flag; }

void check_stop() {
  if (stop_flag != nullptr && stop_flag->load(std::memory_order_relaxed)) throw Stopped();
}

void check_interrupt() {
  check_stop();
  host().poll();
}

void wait_briefly(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                  FunctionRef<bool()> ready) {
  without_host(lock, [&] { changed.wait_for(lock, kBriefWait, ready); });
  check_interrupt();
  lock.lock();
}

void wait_interruptibly(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
                        FunctionRef<bool()> ready) {
  while (!ready()) wait_briefly(lock, changed, ready);
}

void wait_idly(std::unique_lock<std::mutex>& lock, std::condition_variable& changed,
               FunctionRef<bool()> ready) {
  while (!ready()) {
    without_host(lock, [&] { changed.wait(lock, ready); });
    lock.lock();
  }
}

void run_interruptibly(FunctionRef<void()> work) {
  struct Run {
    std::mutex mutex;
    std::condition_variable ended;
    std::atomic<bool> stop{false};
    bool done = false;
    std::exception_ptr error;
  };
  const auto run = std::make_shared<Run>();
  spawn_native("headrace-open", [run, work] {
    const StopScope scope(&run->stop);
    try {
      work();
    } catch (...) {
      run->error = std::current_exception();
    }
    const std::lock_guard lock(run->mutex);
    run->done = true;
    run->ended.notify_one();
  });
  const auto done = [&] { return run->done; };
  std::unique_lock lock(run->mutex);
  try {
    wait_interruptibly(lock, run->ended, done);
  } catch (...) {
    run->stop = true;
    lock.lock();
    wait_idly(lock, run->ended, done);
    throw;
  }
  if (run->error) std::rethrow_exception(std::exchange(run->error, nullptr));
}

}  // namespace headrace
