#include "headrace/engine/window_task.h"

#include <algorithm>
#include <numeric>

#include "headrace/base/cores.h"
#include "headrace/base/host.h"
#include "headrace/io/read_wait.h"

namespace headrace {
namespace {

// A read from the page cache also takes time, and so does waiting for a core.
Nanoseconds sleep_within(Nanoseconds in_reads, Nanoseconds off_cpu) {
  constexpr Nanoseconds kShortestSleep = 50 * kMicrosecond;
  if (std::min(in_reads, off_cpu) < kShortestSleep) return 0;
  return std::clamp<Nanoseconds>(off_cpu - time_without_core(), 0, in_reads);
}

}  // namespace

Positions consecutive(Position begin, size_t count) {
  Positions positions(count);
  std::iota(positions.begin(), positions.end(), begin);
  return positions;
}

Position WindowTask::make_native_blocks(const NodePtr& plan, const Resources& resources,
                                        bool is_sparse) {
  const bool is_native = plan->venue == Venue::kNative;
  auto most = static_cast<Position>(block_slots);
  Position at = begin;
  while (at < end && cost.held_bytes <= allowance) {
    const Position lead = at == begin ? lead_slots : 0;
    const Position count = std::min({end - at, most, lead > 0 ? lead : most});
    const Positions positions = consecutive(at, count);
    Workspace& space =
        workspace.emplace(resources.threads, count > 1 ? allowance : Workspace::kUnlimited);
    try {
      if (is_native) {
        blocks.push_back(evaluate(plan, positions, space));
      } else {
        prepared = Prepared(plan, positions, space);
      }
    } catch (const Overdrawn&) {
      most = std::max<Position>(1, count / 8);
      continue;
    }
    at += count;
    cost.held_bytes += space.live_bytes() + (is_sparse ? count * sizeof(Gap) : 0);
    cost.peak_bytes = std::max(cost.peak_bytes, space.peak_bytes() / count);
    if (!is_native) break;
  }
  return at;
}

Position WindowTask::run_native_phase(const NodePtr& plan, const Resources& resources,
                                      bool is_sparse) {
  const StopScope scope(&cancelled);
  const Nanoseconds start = wall_time();
  const Nanoseconds cpu_start = thread_cpu_time();
  const Nanoseconds reads_start = ReadWait::total();
  Position stop = end;
  ++resources.threads->busy;
  try {
    stop = make_native_blocks(plan, resources, is_sparse);
  } catch (...) {
    fatal = std::current_exception();
  }
  --resources.threads->busy;
  const Nanoseconds cpu_time = thread_cpu_time() - cpu_start;
  time_on_pool = wall_time() - start;
  asleep_in_reads = sleep_within(ReadWait::total() - reads_start, time_on_pool - cpu_time);
  cost.slots = stop - begin;
  // A block's reads wait together, so slow storage must not shrink it; nor must a busy machine.
  // Waiting counts only so far that a task which is called off ends soon.
  constexpr Nanoseconds kWaitDiscount = 32;
  cost.time = std::max(cpu_time, time_on_pool / kWaitDiscount);
  return stop;
}

Position WindowTask::run_user_phase(const NodePtr& plan, const Resources& resources,
                                    Position portion) {
  const StopScope scope(&cancelled);
  const Nanoseconds start = wall_time();
  Position at = begin;
  try {
    Workspace space(resources.threads);
    size_t foreign = 0;
    for (cost.held_bytes = 0; at < end && cost.held_bytes <= allowance;) {
      const Position count = std::min(portion, end - at);
      const Block& block =
          blocks.emplace_back(evaluate(plan, consecutive(at, count), space, &prepared));
      at += count;
      if (block.values) foreign += foreign_bytes(*block.values);
      cost.held_bytes = space.live_bytes() + foreign;
    }
    cost.peak_bytes += space.peak_bytes() / (at - begin);
  } catch (const std::exception&) {
    fatal = std::current_exception();
    at = end;
  }
  prepared = {};
  // The result may still hold what was prepared, as a filter's does.
  if (workspace) cost.held_bytes += workspace->live_bytes();
  cost.slots = at - begin;
  cost.time = std::max(cost.time, wall_time() - start);
  return at;
}

}  // namespace headrace
