#include "headrace/stages/flat_map.h"

#include "headrace/base/host.h"

namespace headrace {
namespace {

constexpr const char* kTaken = "next_index_in_buffer";

// A state is the parent's before an input, and how many of that input's outputs have been taken.
struct Inputs {
  Checkpoint place(size_t input) const { return {first.trail, first.slot + input}; }

  Checkpoint before;
  Checkpoint first;
  std::vector<size_t> ends;
};

struct OutputsTrail final : Trail {
  OutputsTrail(std::shared_ptr<const Inputs> of_inputs, size_t taken_at_first)
      : inputs(std::move(of_inputs)), taken(taken_at_first) {}

  size_t input_of(size_t slot) const {
    const std::vector<size_t>& ends = inputs->ends;
    return std::ranges::lower_bound(ends, taken + slot) - ends.begin();
  }

  Json state_after(size_t slot) const override {
    const size_t input = input_of(slot);
    const Checkpoint before = input == 0 ? inputs->before : inputs->place(input - 1);
    const size_t earlier = input == 0 ? 0 : inputs->ends[input - 1];
    return Json::Dict{{"parent", before.state()}, {kTaken, taken + slot - earlier}};
  }

  Origin origin(size_t slot) const override {
    return inputs->first.trail ? inputs->place(input_of(slot)).origin() : Origin();
  }

  std::shared_ptr<const Inputs> inputs;
  size_t taken;
};

class FlatMapStream final : public Stream {
 public:
  FlatMapStream(StreamPtr parent, MeterPtr meter, Expander expand)
      : Stream(*parent, {meter}),
        input_(std::move(parent)),
        meter_(std::move(meter)),
        expand_(std::move(expand)) {
    await_input(0);
  }

  Parcel next(size_t wanted) override {
    while (taken_ >= outputs_.size()) {
      check_interrupt();
      // At the end, Grain's state still counts the outputs of the last input.
      const std::vector<size_t>& ends = inputs_->ends;
      await_input(ends.size() > 1 ? ends.back() - ends[ends.size() - 2]
                                  : std::max(taken_, outputs_.size()));
      if (!input_.fill(1)) return {};
      if (const FailurePtr failure = expand())
        return {{nullptr, {{0, failure}}}, checkpoint().trail};
    }
    const size_t count = std::min(on_demand() ? wanted : SIZE_MAX, outputs_.size() - taken_);
    const auto trail = std::make_shared<OutputsTrail>(inputs_, taken_ + 1);
    return {slice(outputs_, std::exchange(taken_, taken_ + count), count), trail};
  }

  Checkpoint checkpoint() override { return {std::make_shared<OutputsTrail>(inputs_, taken_), 0}; }

  void restore(const Json& state) override {
    expect_state_keys(state, {"parent", kTaken}, meter_->name);
    const int64_t taken = state_count(state, kTaken);
    input_.restore(state.at("parent"));
    await_input(taken);
    is_resumed_ = true;
  }

  void start() override { input_.stream().start(); }

 private:
  void await_input(size_t taken, Checkpoint last = {}) {
    inputs_ = std::make_shared<Inputs>(Inputs{input_.checkpoint(), std::move(last), {}});
    outputs_ = {};
    taken_ = taken;
  }

  // Takes some slots from the cursor.
  FailurePtr expand() {
    const bool is_resumed = std::exchange(is_resumed_, false);
    const Checkpoint first = input_.here();
    FailurePtr failure = input_.failure_here();
    Expansion made;
    if (!failure) {
      made = expand_(input_.block(), input_.slot(), input_.sound_slots(is_resumed ? 1 : SIZE_MAX));
      failure = made.failure;
      if (failure) failure->origin = [first] { return first.origin(); };
    }
    input_.advance(failure ? 1 : made.ends.size());
    if (failure) {
      await_input(0, first);
      return failure;
    }
    inputs_ = std::make_shared<Inputs>(Inputs{inputs_->before, first, std::move(made.ends)});
    outputs_ = std::move(made.outputs);
    if (!is_resumed) taken_ = 0;
    meter_->count(outputs_.rows(), outputs_.values ? payload_bytes(*outputs_.values) : 0, 0);
    return nullptr;
  }

  Cursor input_;
  const MeterPtr meter_;
  const Expander expand_;
  std::shared_ptr<const Inputs> inputs_;
  Block outputs_;
  size_t taken_ = 0;
  bool is_resumed_ = false;  // `taken_` is of an input that has yet to be expanded.
};

}  // namespace

// Neighbours in a block share one slot of the parent's. The layout is the runs, number by number.
Routes FanOutStage::route(PositionSpan positions) const {
  Routes routes;
  Positions& needed = routes.branches.emplace_back().positions;
  Position last_output = 0;
  for (size_t i = 0; i < positions.size();) {
    const auto [element, output] = split_epoch(positions[i], fan_out_);
    if (needed.empty() || needed.back() != element || output <= last_output)
      needed.push_back(element);
    const size_t begin = i++;
    const size_t end = begin + std::min<size_t>(positions.size() - begin, fan_out_ - output);
    while (i < end && positions[i] > positions[i - 1] && positions[i] - 1 == positions[i - 1]) ++i;
    last_output = output + static_cast<Position>(i - begin) - 1;
    routes.layout.insert(routes.layout.end(),
                         {needed.size() - 1, static_cast<size_t>(output), i - begin});
  }
  return routes;
}

std::vector<FanOutStage::Run> FanOutStage::runs_of(const Routes& routes) {
  std::vector<Run> runs;
  for (size_t i = 0; i < routes.layout.size(); i += 3)
    runs.push_back({routes.layout[i], routes.layout[i + 1], routes.layout[i + 2]});
  return runs;
}

StreamPtr make_flat_map_stream(StreamPtr parent, MeterPtr meter, Expander expand) {
  return std::make_shared<FlatMapStream>(std::move(parent), std::move(meter), std::move(expand));
}

}  // namespace headrace
