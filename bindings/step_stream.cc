#include "bindings/step_stream.h"

#include "bindings/errors.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/plan/run_stage.h"

namespace headrace::python {
namespace {

// Null for a step that has no state.
const char* counter_key(const Step& step) {
  if (step.kind() == Step::Kind::kRandomMap) return "index_for_rng";
  return step.kind() == Step::Kind::kMapWithIndex ? "counter" : nullptr;
}

using Keys = std::vector<const char*>;

struct StepTrail final : Trail {
  explicit StepTrail(std::shared_ptr<const Keys> counter_keys) : keys(std::move(counter_keys)) {}

  void add(Checkpoint input, const std::vector<int64_t>& step_counters) {
    inputs.push_back(std::move(input));
    counters.insert(counters.end(), step_counters.begin(), step_counters.end());
  }

  Json state_after(size_t slot) const override {
    Json state = inputs[slot].state();
    for (size_t i = 0; i < keys->size(); ++i) {
      state =
          Json::Dict{{"parent", std::move(state)}, {(*keys)[i], counters[slot * keys->size() + i]}};
    }
    return state;
  }

  Origin origin(size_t slot) const override { return inputs[slot].origin(); }

  std::shared_ptr<const Keys> keys;
  std::vector<Checkpoint> inputs;
  std::vector<int64_t> counters;  // For each slot, one for each key.
};

class StepStream final : public Stream {
 public:
  StepStream(StreamPtr parent, Steps steps, int64_t lane, int64_t lanes, DropLimits limits)
      : Stream(*parent, meters_of(steps)),
        input_(std::move(parent)),
        steps_(std::move(steps)),
        lane_(lane),
        lanes_(lanes) {
    for (const auto& step : steps_) {
      if (const char* key = counter_key(*step)) keys_->push_back(key);
      drops_.emplace_back(step->meter()->name, limits);
    }
    counters_.resize(keys_->size());
  }

  Parcel next(size_t wanted) override {
    constexpr size_t kMostSlots = 1024;
    constexpr size_t kPollEvery = 256;
    wanted = std::min(wanted, kMostSlots);
    std::vector<Step::Caller> callers = callers_of(steps_);
    if (!output_) {
      output_.emplace(wanted);
      trail_ = std::make_shared<StepTrail>(keys_);
    }
    FailurePtr failure;
    for (size_t seen = 1; !failure && output_->size() < wanted && input_.fill(1); ++seen) {
      seen % kPollEvery == 0 ? check_interrupt() : check_stop();
      Checkpoint input = input_.here();
      nb::object element = take(callers, failure);
      input_.advance(1);
      if (!failure && !element) continue;
      failure ? output_->add_gap(failure) : output_->add_element(std::move(element));
      trail_->add(std::move(input), counters_);
    }
    Block block = std::exchange(output_, std::nullopt)->finish();
    set_origins(
        block, [&](size_t slot) { return [trail = trail_, slot] { return trail->origin(slot); }; });
    return {std::move(block), std::move(trail_)};
  }

  Checkpoint checkpoint() override {
    const auto trail = std::make_shared<StepTrail>(keys_);
    trail->add(input_.checkpoint(), counters_);
    return {trail, 0};
  }

  void restore(const Json& state) override {
    const Json* inner = &state;
    std::vector<int64_t> counters(counters_.size());
    for (size_t i = keys_->size(); i-- > 0; inner = &inner->at("parent")) {
      expect_state_keys(*inner, {"parent", (*keys_)[i]}, "a map that counts its elements");
      counters[i] = state_count(*inner, (*keys_)[i]);
    }
    input_.restore(*inner);
    counters_ = std::move(counters);
    output_.reset();
    interrupted_ = {};
  }

  void start() override { input_.stream().start(); }
  bool is_resumable() const override { return input_.stream().is_resumable(); }

 private:
  // How far an element has come.
  struct Progress {
    Reference element;
    size_t step = 0;
    size_t counter = 0;
  };

  // The slot under the cursor after all steps. Null if it is dropped or fails; as in Grain, the
  // step that fails does not count it.
  nb::object take(std::vector<Step::Caller>& callers, FailurePtr& failure) {
    auto [resumed, i, counter] = std::exchange(interrupted_, {});
    failure = input_.failure_here();
    if (failure) return {};
    const auto exported = [this] { return export_slot(input_.block(), input_.slot()); };
    nb::object element = resumed ? nb::borrow(resumed.get()) : steps_[0]->fetch(exported);
    for (; i < steps_.size() && element; ++i) {
      const Step& step = *steps_[i];
      const bool counts = counter_key(step) != nullptr;
      try {
        int64_t index = counts ? counters_[counter] : 0;
        if (step.kind() == Step::Kind::kRandomMap) index = join_epoch(index, lanes_, lane_);
        if (!element.is_none() || step.takes_none()) element = callers[i](element, index);
      } catch (const Interruption&) {
        interrupted_ = {share(element), i, counter};
        throw;
      } catch (const std::exception&) {
        failure = python_failure(step.meter()->name);
      }
      if (!failure && step.kind() == Step::Kind::kFilter)
        failure = drops_[i].count(element.is_valid());
      if (failure) return {};
      if (counts) ++counters_[counter++];
    }
    return element;
  }

  Cursor input_;
  const Steps steps_;
  const int64_t lane_;
  const int64_t lanes_;
  const std::shared_ptr<Keys> keys_ = std::make_shared<Keys>();
  std::vector<int64_t> counters_;
  std::vector<DropCounter> drops_;  // One for each step.

  // The work in hand, which outlasts an interruption.
  std::optional<ObjectBuilder> output_;
  std::shared_ptr<StepTrail> trail_;
  Progress interrupted_;
};

}  // namespace

StreamPtr make_step_stream(StreamPtr parent, Steps steps, int64_t lane, int64_t lanes,
                           DropLimits limits) {
  return std::make_shared<StepStream>(std::move(parent), std::move(steps), lane, lanes, limits);
}

}  // namespace headrace::python
