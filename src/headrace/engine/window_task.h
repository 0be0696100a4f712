#pragma once

#include <deque>
#include <optional>

#include "headrace/engine/budget.h"
#include "headrace/engine/evaluate.h"
#include "headrace/engine/task_sizer.h"

namespace headrace {

Positions consecutive(Position begin, size_t count);

// A range of a plan's positions, and the work of making them. A TaskWindow says when and where.
struct WindowTask {
  enum class Phase { kPreparing, kPrepared, kCalling, kDone };

  explicit WindowTask(std::shared_ptr<Budget> budget) : memory(std::move(budget)) {}

  // Both return where they stopped, which is early if the task has used up its allowance.

  // Makes the blocks of a native plan, and prepares one block of any other.
  Position run_native_phase(const NodePtr& plan, const Resources& resources, bool is_sparse);

  // Runs the rest of the plan, and weighs its results after each `portion` of slots.
  Position run_user_phase(const NodePtr& plan, const Resources& resources, Position portion);

  // Guarded by the window's mutex.
  Phase phase = Phase::kPreparing;
  Position begin = 0;
  Position end = 0;  // Moves closer if the slots turn out far larger than expected.
  Reservation memory;
  std::atomic<bool> cancelled{false};

  // These belong to whichever thread the phase gives the task to.
  size_t block_slots = 1;
  Position lead_slots = 0;  // If it begins in mid-batch, its first block is the rest of that.
  size_t allowance = 0;
  Cost cost;
  Nanoseconds time_on_pool = 0;
  Nanoseconds asleep_in_reads = 0;
  std::optional<Workspace> workspace;  // Of its latest block on the pool.
  Prepared prepared;
  std::deque<Block> blocks;
  std::exception_ptr fatal;

 private:
  Position make_native_blocks(const NodePtr& plan, const Resources& resources, bool is_sparse);
};

}  // namespace headrace
