#include "headrace/stages/mix_stream.h"

#include <cerrno>
#include <utility>

namespace headrace {
namespace {

using Names = std::shared_ptr<const std::vector<std::string>>;

// The shares of an earlier run, which hold a while longer so that later stages find again what
// they held back. docs/mixtures.md gives the format.
struct Former {
  Json state;
  PhasedMixture mixture;
  Position until;
  bool is_trial;  // The stream fails at `until`, which shows whether a restore reads that far.
};

std::shared_ptr<const Former> parse_former(const Json& state,
                                           const std::vector<std::string>& labels, Position index) {
  if (state_integer(state, "version") != 1)
    fail(ErrorKind::kValue, "only version 1 of a mixture's 'former' weights can be read");
  Phases phases;
  for (const Json& phase : state.at("phases").as_list()) {
    const Json::List& pair = phase.as_list();
    if (pair.size() != 2 || (phases.empty() && pair[0].as_int() > index))
      fail(ErrorKind::kValue, "a phase of a mixture cannot be ", phase.describe());
    std::vector<int64_t> shares(labels.size());
    for (const auto& [label, share] : pair[1].as_dict()) {
      const auto found = std::ranges::find(labels, label);
      if (found == labels.end())
        fail(ErrorKind::kValue, "the state still has to draw from the source ", quote(label));
      shares[found - labels.begin()] = share.as_int();
    }
    phases.emplace_back(phases.empty() ? 0 : pair[0].as_int(), std::move(shares));
  }
  return std::make_shared<Former>(Former{state, PhasedMixture(phases), state_count(state, "until"),
                                         state.find("is_trial") != nullptr});
}

// No stage passes over the machine's faults, even after they have been through the host.
FailurePtr trial_failure(const std::string& stage) {
  try {
    throw SystemError(ECANCELED, "the trial of a mixture's former weights has reached its end");
  } catch (const std::exception&) {
    return current_failure(stage);
  }
}

struct MixTrail final : Trail {
  Json state_after(size_t slot) const override {
    std::vector<Checkpoint> places = before;
    const size_t count = std::min(slot + 1, taken.size());
    for (size_t i = 0; i < count; ++i) places[taken[i].first] = taken[i].second;
    Json::List list;
    Json::Dict dict;
    for (size_t i = 0; i < places.size(); ++i) {
      names ? void(dict.emplace_back((*names)[i], places[i].state()))
            : list.push_back(places[i].state());
    }
    const int64_t index = count > 0 ? indices[count - 1] : first_index;
    Json::Dict state;
    state.emplace_back("parents", names ? Json(std::move(dict)) : Json(std::move(list)));
    state.emplace_back("index", index);
    state.emplace_back("stop", stops && count == taken.size());
    if (former && index < former->until) state.emplace_back("former", former->state);
    return state;
  }

  Origin origin(size_t slot) const override {
    return slot < taken.size() ? taken[slot].second.origin() : Origin();
  }

  Names names;
  std::shared_ptr<const Former> former;
  std::vector<Checkpoint> before;
  int64_t first_index = 0;
  std::vector<std::pair<size_t, Checkpoint>>
      taken;                     // For each slot, its parent and the place there.
  std::vector<int64_t> indices;  // The mix's own place after each slot.
  bool stops = false;
};

class MixStream final : public Stream {
 public:
  MixStream(std::vector<StreamPtr> parents, const Phases& phases, Names names, bool survives_errors,
            const MeterPtr& meter)
      : Stream(parents, meter),
        mixture_(phases),
        names_(std::move(names)),
        survives_errors_(survives_errors),
        meter_(meter),
        drawn_(parents.size()) {
    for (StreamPtr& parent : parents) {
      labels_.push_back(names_ ? (*names_)[inputs_.size()] : std::to_string(inputs_.size()));
      meter_->tally("drawn", labels_.back(), 0);
      starts_.push_back(inputs_.emplace_back(std::move(parent)).checkpoint());
    }
  }

  Parcel next(size_t wanted) override {
    const std::shared_ptr<MixTrail> trail = begin_trail();
    MergedBlock output(on_demand() ? wanted : SIZE_MAX);
    while (!stop_) {
      const bool is_former = former_ && index_ < former_->until;
      if (former_ && !is_former && former_->is_trial) {
        if (output.size() > 0) break;
        stop_ = true;
        return {{nullptr, {{0, trial_failure(meter_->name)}}}, trail};
      }
      const size_t chosen = (is_former ? former_->mixture : mixture_).dataset_at(index_);
      Cursor& input = inputs_[chosen];
      if (!output.wants_from(input)) break;
      ++index_;
      stop_ = !input.fill_before_end(1);
      if (stop_) break;
      const bool fails = input.failure_here() != nullptr;
      trail->stops = stop_ = fails && !survives_errors_;
      // A restored window or packer may meet a failure again, so that must not cost it a turn.
      if (fails && survives_errors_) --index_;
      if (!fails) ++drawn_[chosen];
      trail->indices.push_back(index_);
      trail->taken.emplace_back(chosen, output.take_from(input));
    }
    meter_->count(trail->taken.size(), 0, 0);
    for (size_t i = 0; i < drawn_.size(); ++i) {
      if (drawn_[i] > 0) meter_->tally("drawn", labels_[i], std::exchange(drawn_[i], 0));
    }
    return {output.finish(), trail};
  }

  Checkpoint checkpoint() override {
    const std::shared_ptr<MixTrail> trail = begin_trail();
    trail->stops = stop_;
    return {trail, 0};
  }

  void restore(const Json& state) override {
    const bool is_dict = std::holds_alternative<Json::Dict>(state.value());
    const Json* former = is_dict ? state.find("former") : nullptr;
    if (former != nullptr) {
      expect_state_keys(state, {"parents", "index", "stop", "former"}, meter_->name);
    } else {
      expect_state_keys(state, {"parents", "index", "stop"}, meter_->name);
    }
    const Json& parents = state.at("parents");
    if (!names_ && parents.as_list().size() != inputs_.size()) {
      fail(ErrorKind::kValue, "the state is of a mixture of ", parents.as_list().size(),
           " datasets, not ", inputs_.size());
    }
    index_ = state_count(state, "index");
    stop_ = state.at("stop").as_bool();
    former_ = former != nullptr ? parse_former(*former, labels_, index_) : nullptr;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Json* part = names_ ? parents.find((*names_)[i]) : &parents.as_list()[i];
      // How far this has read ahead is a matter of chance, so a new component begins at its start.
      inputs_[i].restore(part != nullptr && !part->is_null() ? *part : starts_[i].state());
    }
  }

  void start() override {
    for (Cursor& input : inputs_) input.stream().start();
  }

 private:
  std::shared_ptr<MixTrail> begin_trail() {
    auto trail = std::make_shared<MixTrail>();
    trail->names = names_;
    trail->former = former_;
    trail->first_index = index_;
    for (Cursor& input : inputs_) trail->before.push_back(input.checkpoint());
    return trail;
  }

  std::vector<Cursor> inputs_;
  std::vector<Checkpoint> starts_;
  const PhasedMixture mixture_;
  std::shared_ptr<const Former> former_;
  const Names names_;
  const bool survives_errors_;
  const MeterPtr meter_;
  std::vector<std::string> labels_;
  std::vector<uint64_t> drawn_;  // Since the last tally.
  Position index_ = 0;
  bool stop_ = false;
};

}  // namespace

StreamPtr make_mix_stream(std::vector<StreamPtr> parents, const Phases& phases,
                          std::optional<std::vector<std::string>> names, bool survives_errors) {
  Names shared = names ? std::make_shared<std::vector<std::string>>(std::move(*names)) : nullptr;
  return std::make_shared<MixStream>(std::move(parents), phases, std::move(shared), survives_errors,
                                     native_meter("mix"));
}

}  // namespace headrace
