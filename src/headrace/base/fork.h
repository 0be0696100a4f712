#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace headrace {

// Differs between a process and any child that it forks.
uint64_t fork_generation();

// A mutex that is never held across fork(), for state that a child goes on using. Objects share
// these mutexes, so hold one briefly and take no other lock meanwhile.
std::mutex& leaf_mutex(const void* object);

// The process's one T. A forked child gets a new one, since the threads that used the parent's are
// gone. It is never destroyed, so threads may use it while the process exits.
template <class T>
T& per_process() {
  struct Instance {
    uint64_t generation = fork_generation();
    T value;
  };
  static std::atomic<Instance*> current{nullptr};
  Instance* instance = current.load(std::memory_order_acquire);
  if (instance != nullptr && instance->generation == fork_generation()) return instance->value;
  auto* fresh = new Instance;
  if (current.compare_exchange_strong(instance, fresh)) return fresh->value;
  delete fresh;
  return instance->value;
}

}  // namespace headrace
