#include "headrace/ops/fitted/fitting.h"

#include <algorithm>
#include <map>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/data/gather.h"
#include "headrace/ops/field_finder.h"
#include "headrace/ops/field_operator.h"

namespace headrace::ops {
namespace {

using AccumulatorFactory = AccumulatorPtr (*)(const Json&);

std::map<std::string_view, AccumulatorFactory>& accumulator_factories() {
  static std::map<std::string_view, AccumulatorFactory> factories;
  return factories;
}

void naming_field(const std::vector<std::string>& keys, size_t field, FunctionRef<void()> work) {
  keys.empty() ? work() : for_field(keys[field], work);
}

void for_each_unmixed(const ColumnPtr& column, FunctionRef<void(const ColumnPtr&)> visit) {
  const auto* mixed = column->as<MixedColumn>();
  if (mixed == nullptr) return visit(column);
  for (const RowRange& entry : mixed->entries) visit(slice(entry.column, entry.begin, 1));
}

// Makes dicts of the prepared fields, in the accumulators' order.
class PrepareFields final : public ElementStage {
 public:
  PrepareFields(std::vector<std::string> keys, std::vector<AccumulatorPtr> accumulators)
      : ElementStage("accumulate"),
        keys_(std::move(keys)),
        accumulators_(std::move(accumulators)) {}

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& workspace) const override {
    const auto output = std::make_shared<DictColumn>(input->rows);
    output->fields.reserve(accumulators_.size());
    FieldFinder finder;
    for (size_t i = 0; i < accumulators_.size(); ++i) {
      const ColumnPtr& values = keys_.empty() ? input : finder.at(expect_dict(*input), keys_[i]);
      naming_field(keys_, i, [&] {
        output->fields.push_back({std::to_string(i), accumulators_[i]->prepare(values, workspace)});
      });
    }
    return {output, {}};
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    needed.reset();
    if (!keys_.empty()) needed.emplace(keys_.begin(), keys_.end());
    return nullptr;
  }

 private:
  const std::vector<std::string> keys_;
  const std::vector<AccumulatorPtr> accumulators_;
};

}  // namespace

AccumulatorRegistration::AccumulatorRegistration(std::string_view name, AccumulatorFactory make) {
  accumulator_factories().emplace(name, make);
}

AccumulatorPtr make_accumulator(std::string_view name, const Json& arguments) {
  const auto found = accumulator_factories().find(name);
  if (found == accumulator_factories().end())
    fail(ErrorKind::kValue, "there is no accumulator named ", quote(name));
  return found->second(arguments);
}

Fitting::Fitting(std::string_view name, const Json& arguments, std::vector<std::string> keys)
    : keys_(std::move(keys)) {
  for (size_t i = 0; i < std::max<size_t>(1, keys_.size()); ++i)
    accumulators_.push_back(make_accumulator(name, arguments));
  stage_ = std::make_shared<PrepareFields>(keys_, accumulators_);
}

Fitting::Round Fitting::advance(Cursor& input, const std::shared_ptr<ThreadShare>& threads) {
  // Enough for each accumulator to get its tables into the cache, and to be worth a thread.
  constexpr size_t kRoundBytes = size_t{8} << 20;
  constexpr size_t kMostBlocks = 1024;
  constexpr size_t kWantedSlots = 256;
  constexpr Nanoseconds kRoundTime = 100 * kMillisecond;

  Round round;
  std::vector<std::vector<ColumnPtr>> parts(accumulators_.size());  // By field.
  size_t blocks = 0;
  size_t bytes = 0;
  const Nanoseconds deadline = wall_time() + kRoundTime;
  while (!has_ended_) {
    has_ended_ = !input.fill_before_end(kWantedSlots);
    if (has_ended_) break;
    round.failure = input.failure_here();
    if (round.failure) return round;
    const Block block = input.take(input.sound_slots(input.available())).block;
    round.slots += block.size();
    rows_ += block.rows();
    if (block.values) {
      bytes += payload_bytes(*block.values);
      ++blocks;
      for_each_unmixed(block.values, [&](const ColumnPtr& dicts) {
        for (size_t field = 0; field < parts.size(); ++field)
          parts[field].push_back(expect_dict(*dicts).fields.at(field).values);
      });
    }
    if (bytes >= kRoundBytes || blocks == kMostBlocks || wall_time() >= deadline) break;
  }
  bytes_ += bytes;
  for_each_field(bytes, threads, [&](size_t field, Workspace& workspace) {
    const auto add = [&](const ColumnPtr& rows) { accumulators_[field]->add(*rows, workspace); };
    // Each is freed here, while it is in the cache and the other threads have work.
    for (ColumnPtr& part : parts[field]) for_each_unmixed(std::exchange(part, nullptr), add);
  });
  return round;
}

std::vector<ColumnPtr> Fitting::finish(const std::shared_ptr<ThreadShare>& threads) {
  if (rows_ == 0) fail(ErrorKind::kValue, "Cannot fit on a dataset without elements.");
  std::vector<ColumnPtr> results(accumulators_.size());
  for_each_field(bytes_, threads, [&](size_t field, Workspace& workspace) {
    results[field] = accumulators_[field]->finish(workspace).column();
  });
  return results;
}

void Fitting::for_each_field(size_t bytes, const std::shared_ptr<ThreadShare>& threads,
                             FunctionRef<void(size_t, Workspace&)> work) {
  const HostReleased released;
  Workspace workspace(threads);
  // Whichever thread fails first, the first field's error is the one reported.
  std::vector<std::exception_ptr> errors(accumulators_.size());
  // Fields differ in cost, so a thread takes one at a time. A thread that is alone asks for help
  // again after each: the pool falls idle once the stream has been read far enough ahead.
  std::atomic<size_t> next{0};
  const size_t fields = errors.size();
  const auto take_fields = [&](size_t begin, size_t end) {
    for (size_t field = next++; field < fields; field = next++) {
      try {
        naming_field(keys_, field, [&] { work(field, workspace); });
      } catch (const Error&) {
        errors[field] = std::current_exception();
      }
      if (end - begin == fields) break;
    }
  };
  while (next < fields) workspace.parallel_for(fields, kEffortOfFitting * bytes, take_fields);
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace headrace::ops
