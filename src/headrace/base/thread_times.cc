#include "headrace/base/thread_times.h"

#include <algorithm>

#include "headrace/base/cores.h"

namespace headrace {
namespace {

constexpr Nanoseconds kUnknown = -1;

struct ThreadLedger {
  // Asks the kernel how much of the time since the last reading was CPU time.
  void settle(Nanoseconds passed) {
    const Nanoseconds cpu = thread_cpu_time();
    const Nanoseconds worked = std::clamp<Nanoseconds>(cpu - cpu_seen - assumed, 0, passed);
    totals.cpu += worked;
    cpu_seen = cpu;
    assumed = 0;
    if (metering.load(std::memory_order_relaxed) != Metering::kClose) {
      core_wait_seen = kUnknown;
    } else if (passed - worked > 4 * kMoment || core_wait_seen == kUnknown) {
      const Nanoseconds waited = total_time_without_core().value_or(kUnknown);
      if (core_wait_seen != kUnknown)
        totals.core_wait += std::clamp<Nanoseconds>(waited - core_wait_seen, 0, passed - worked);
      core_wait_seen = waited;
      // The look-up is no part of any stage.
      read_at = wall_time();
      cpu_seen = thread_cpu_time();
    }
  }

  Times totals;
  Nanoseconds read_at = 0;
  Nanoseconds cpu_seen = 0;
  Nanoseconds assumed = 0;  // CPU time that was counted since `cpu_seen`.
  Nanoseconds core_wait_seen = kUnknown;
  std::atomic<Nanoseconds> lock_held{0};
};

constinit thread_local ThreadLedger this_ledger;

}  // namespace

Times thread_times() {
  ThreadLedger& ledger = this_ledger;
  const Nanoseconds now = wall_time();
  const Nanoseconds passed = now - ledger.read_at;
  ledger.read_at = now;
  ledger.totals.wall += passed;
  // The two clocks drift apart, so even a run of brief readings is checked now and then.
  if (passed > kMoment || ledger.assumed > kMillisecond) {
    ledger.settle(passed);
  } else {
    ledger.assumed += passed;
    ledger.totals.cpu += passed;
  }
  ledger.totals.lock_held = ledger.lock_held.load(std::memory_order_relaxed);
  return ledger.totals;
}

void add_lock_wait(Nanoseconds time) { this_ledger.totals.lock_wait += time; }

std::atomic<Nanoseconds>& lock_held_by_this_thread() { return this_ledger.lock_held; }

}  // namespace headrace
