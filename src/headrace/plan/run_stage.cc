#include "headrace/plan/run_stage.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/data/gather.h"
#include "headrace/plan/stream.h"

namespace headrace {
namespace {

// Makes the `count` slots from `begin` on, or throws.
using SlotMaker = FunctionRef<Block(size_t begin, size_t count)>;

bool is_failure(const Gap& gap) { return gap.failure != nullptr; }

Block isolate_failures(const Stage& stage, size_t count, SlotMaker make) {
  try {
    return make(0, count);
  } catch (const std::exception&) {
    FailurePtr failure = current_failure(stage.name());
    if (count == 1) return {nullptr, {{0, std::move(failure)}}};
  }
  BlockBuilder builder;
  for (size_t slot = 0; slot < count; ++slot) {
    builder.append(isolate_failures(stage, 1, [&](size_t, size_t) { return make(slot, 1); }));
  }
  return builder.finish();
}

// As payload_bytes(). Strings are weighed one by one, and most fields pass through a stage
// untouched, so the fields of this thread's last dict are not weighed again.
size_t weigh_output(const ColumnPtr& values) {
  const auto* dict = values->as<DictColumn>();
  if (dict == nullptr || dict->rows == 1) return payload_bytes(*values);
  struct Weighed {
    std::weak_ptr<const Column> dict;
    std::vector<size_t> sizes;
  };
  thread_local Weighed last_weighed;
  Weighed& last = last_weighed;
  const ColumnPtr before = std::exchange(last.dict, {}).lock();
  last.sizes.resize(dict->fields.size());
  std::span<const DictColumn::Field> known;
  if (before) known = before->as<DictColumn>()->fields;
  for (size_t i = 0; i < dict->fields.size(); ++i) {
    const ColumnPtr& field = dict->fields[i].values;
    if (i >= known.size() || known[i].values != field) last.sizes[i] = payload_bytes(*field);
  }
  last.dict = values;
  return std::reduce(last.sizes.begin(), last.sizes.end());
}

Block run_metered(const Stage& stage, size_t count, Workspace& workspace, SlotMaker make) {
  Meter& meter = stage.meter();
  // Giving up the lock for a moment's work could cost far more than the work, in getting it back.
  const HostReleased released(stage.venue() == Venue::kNative && meter.slow);
  const Nanoseconds helped_before = workspace.helper_cpu_time();
  Block block;
  {
    const MeterTimer timer(meter);
    block = isolate_failures(stage, count, make);
  }
  if (!is_metering()) return block;
  meter.add_help(workspace.helper_cpu_time() - helped_before);
  meter.count(block.rows(), block.values ? weigh_output(block.values) : 0,
              block.gaps.size() - std::ranges::count_if(block.gaps, is_failure));
  return block;
}

}  // namespace

Parcel run_stream(Stream& stream, size_t wanted) {
  using Scope = MeterTimer::Scope;
  const MeterTimer timer(*stream.outline()->meter,
                         stream.runs_ahead() ? Scope::kWaiting : Scope::kStream);
  return stream.next(wanted);
}

Block run_source(const Source& source, PositionSpan positions, Workspace& workspace) {
  return run_metered(source, positions.size(), workspace, [&](size_t begin, size_t count) {
    return source.read(positions.subspan(begin, count), workspace);
  });
}

Block run_element_stage(const ElementStage& stage, const Block& input, PositionSpan positions,
                        Workspace& workspace) {
  if (input.rows() == 0) return input;
  Positions of_rows;
  if (!input.gaps.empty() && !positions.empty()) {
    auto gap = input.gaps.begin();
    for (size_t slot = 0; slot < positions.size(); ++slot) {
      if (gap != input.gaps.end() && gap->slot == slot) {
        ++gap;
      } else {
        of_rows.push_back(positions[slot]);
      }
    }
    positions = of_rows;
  }
  Block made = run_metered(stage, input.rows(), workspace, [&](size_t begin, size_t count) {
    return stage.apply(slice(input.values, begin, count),
                       positions.empty() ? positions : positions.subspan(begin, count), workspace);
  });
  if (input.gaps.empty()) return made;

  BlockBuilder builder;
  size_t taken = 0;
  for (const Gap& gap : input.gaps) {
    const size_t run = gap.slot - builder.size();
    builder.append(made, taken, run);
    taken += run;
    builder.append_gap(gap.failure);
  }
  builder.append(made, taken, made.size() - taken);
  return builder.finish();
}

Block run_collator(const Collator& collator, const Block& elements, BatchSizes sizes,
                   Workspace& workspace) {
  std::vector<size_t> starts(sizes.size() + 1);
  std::partial_sum(sizes.begin(), sizes.end(), starts.begin() + 1);
  if (sizes.size() > 1 && std::ranges::any_of(elements.gaps, is_failure)) {
    BlockBuilder builder;
    for (size_t i = 0; i < sizes.size(); ++i) {
      builder.append(run_collator(collator, slice(elements, starts[i], sizes[i]),
                                  sizes.subspan(i, 1), workspace));
    }
    return builder.finish();
  }
  if (const auto failed = std::ranges::find_if(elements.gaps, is_failure);
      failed != elements.gaps.end()) {
    return {nullptr, {{0, failed->failure}}};
  }
  return run_metered(collator, sizes.size(), workspace, [&](size_t begin, size_t count) {
    return collator.collate(slice(elements, starts[begin], starts[begin + count] - starts[begin]),
                            sizes.subspan(begin, count), workspace);
  });
}

void set_origins(const Block& block, FunctionRef<std::function<Origin()>(size_t)> origin_of) {
  for (const Gap& gap : block.gaps) {
    if (gap.failure && !gap.failure->origin) gap.failure->origin = origin_of(gap.slot);
  }
}

void rethrow(const Failure& failure) {
  try {
    std::rethrow_exception(failure.error);
  } catch (const DataError& error) {
    const Origin origin = failure.origin ? failure.origin() : Origin();
    if (origin.source.empty() || origin.starts_batch) throw;
    throw error.located(origin.is_file ? origin.source : "", origin.record);
  }
}

}  // namespace headrace
