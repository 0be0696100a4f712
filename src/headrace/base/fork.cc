#include "headrace/base/fork.h"

#include <pthread.h>

#include <array>

namespace headrace {
namespace {

struct alignas(64) Stripe {
  std::mutex mutex;
};

constexpr int kStripeBits = 5;
constinit std::array<Stripe, size_t{1} << kStripeBits> stripes;
constinit std::atomic<uint64_t> generation{0};

void lock_stripes() {
  for (Stripe& stripe : stripes) stripe.mutex.lock();
}

void unlock_stripes() {
  for (Stripe& stripe : stripes) stripe.mutex.unlock();
}

void enter_child() {
  ++generation;
  unlock_stripes();
}

[[maybe_unused]] const int kRegistered = pthread_atfork(lock_stripes, unlock_stripes, enter_child);

}  // namespace

uint64_t fork_generation() { return generation.load(std::memory_order_relaxed); }

std::mutex& leaf_mutex(const void* object) {
  const uint64_t mixed = reinterpret_cast<uintptr_t>(object) * 0x9e3779b97f4a7c15;
  return stripes[mixed >> (64 - kStripeBits)].mutex;
}

}  // namespace headrace
