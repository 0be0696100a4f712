#include "headrace/stages/interleave.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/stages/interleave_state.h"

namespace headrace {
namespace {

using interleave::History;
using interleave::Seat;

constexpr const char* kInterleaveName = "interleave";

// Stands in for a dataset that could not be opened or, without a failure, has nothing left.
class BrokenInput final : public Stream {
 public:
  explicit BrokenInput(FailurePtr failure)
      : Stream({}, native_meter(kInterleaveName)), failure_(std::move(failure)) {}

  Parcel next(size_t /*wanted*/) override {
    if (!failure_) return {};
    return {{nullptr, {{0, std::exchange(failure_, nullptr)}}}, checkpoint().trail};
  }
  Checkpoint checkpoint() override { return interleave::fixed_place(Json::Dict()); }
  void restore(const Json& /*state*/) override { std::rethrow_exception(failure_->error); }
  void start() override {}

 private:
  FailurePtr failure_;
};

class Interleave : public Stream {
 public:
  Parcel next(size_t wanted) override {
    if (!started_) start();
    const std::shared_ptr<History> history = begin_history();
    MergedBlock output(on_demand() ? wanted : SIZE_MAX);
    while (open_ > 0 || turn_.next_dataset < datasets_) {
      const size_t seat = turn_.seat;
      std::optional<Cursor>& input = inputs_[seat];
      if (input ? !output.wants_from(*input) : output.size() > 0) break;
      if (!input && turn_.next_dataset < datasets_) {
        check_interrupt();
        seat_next_dataset(seat);
      }
      const bool has_element = input && input->fill_before_end(1);
      // As in Grain, an input that fails keeps its turn.
      if (!has_element || !input->failure_here()) turn_.seat = (seat + 1) % seats_.size();
      if (!input) continue;
      if (has_element) {
        seats_[seat].place = output.take_from(*input);
      } else {
        seats_[seat].exhausted = true;
        input.reset();
        --open_;
      }
      history->changes.emplace_back(seat, seats_[seat]);
      if (has_element) history->marks.push_back({history->changes.size(), turn_});
    }
    meter_->count(output.size(), 0, 0);
    return {output.finish(), history};
  }

  Checkpoint checkpoint() override {
    const std::shared_ptr<History> history = begin_history();
    history->marks.push_back({0, turn_});
    return {history, 0};
  }

  void restore(const Json& state) override {
    const interleave::SavedState saved(state, seats_.size(), datasets_);
    std::ranges::for_each(inputs_, &std::optional<Cursor>::reset);
    open_ = 0;
    started_ = false;
    turn_ = saved.turn;
    future_ = saved.future;
    for (size_t i = 0; i < seats_.size(); ++i) {
      const auto& [dataset, place, exhausted] = saved.seats[i];
      seats_[i] = {dataset, {}, exhausted && place != nullptr};
      if (place != nullptr && exhausted) seats_[i].place = interleave::fixed_place(*place);
      if (place != nullptr && !exhausted) seat_dataset(i, dataset, open_at(dataset, place));
    }
  }

  void start() override {
    fill_unused_seats();
    started_ = true;
    for (std::optional<Cursor>& input : inputs_) {
      if (input) input->stream().start();
    }
    look_ahead(turn_.next_dataset);
  }

 protected:
  Interleave(const std::vector<StreamPtr>& known_inputs, const MeterPtr& meter, int64_t datasets,
             size_t cycle_length)
      : Stream(known_inputs, meter),
        meter_(meter),
        datasets_(datasets),
        seats_(std::min<size_t>(cycle_length, datasets)),
        inputs_(seats_.size()) {}

  // The dataset at `state` or, without one, at its beginning. Null if it is missing.
  virtual StreamPtr open(int64_t dataset, const Json* state) = 0;
  virtual void look_ahead(int64_t /*next_dataset*/) {}

 private:
  // Null if there is no such dataset and `state` is that of a beginning.
  StreamPtr open_at(int64_t dataset, const Json* state) {
    if (state != nullptr && state->is_null()) return std::make_shared<BrokenInput>(nullptr);
    return open(dataset, state != nullptr && *state == Json(Json::Dict()) ? nullptr : state);
  }

  void seat_dataset(size_t seat, int64_t dataset, StreamPtr stream) {
    Cursor& input =
        inputs_[seat].emplace(stream ? std::move(stream) : std::make_shared<BrokenInput>(nullptr));
    ++open_;
    seats_[seat] = {dataset, input.checkpoint(), false};
  }

  // As in Grain, a missing dataset takes no turn. The seat stays empty if only such are left.
  void seat_next_dataset(size_t seat) {
    while (turn_.next_dataset < datasets_) {
      const int64_t dataset = turn_.next_dataset++;
      const auto pending = future_->find(dataset);
      StreamPtr stream = open_at(dataset, pending != future_->end() ? &pending->second : nullptr);
      if (!stream) {
        check_interrupt();
        continue;
      }
      seat_dataset(seat, dataset, std::move(stream));
      if (started_) {
        inputs_[seat]->stream().start();
        look_ahead(turn_.next_dataset);
      }
      return;
    }
  }

  void fill_unused_seats() {
    for (size_t seat = 0; seat < seats_.size() && turn_.next_dataset < datasets_; ++seat) {
      if (!seats_[seat].place.trail) seat_next_dataset(seat);
    }
  }

  std::shared_ptr<History> begin_history() {
    fill_unused_seats();
    auto history = std::make_shared<History>();
    history->before = seats_;
    history->future = future_;
    return history;
  }

  const MeterPtr meter_;
  const int64_t datasets_;
  std::vector<Seat> seats_;
  std::vector<std::optional<Cursor>> inputs_;
  size_t open_ = 0;
  interleave::Turn turn_;
  std::shared_ptr<const interleave::FutureStates> future_ =
      std::make_shared<interleave::FutureStates>();
  bool started_ = false;
};

// Its inputs outlast their end, so that rewinding finds their workers still there.
class FixedInterleave final : public Interleave {
 public:
  explicit FixedInterleave(const std::vector<StreamPtr>& inputs)
      : Interleave(inputs, native_meter(kInterleaveName), std::ssize(inputs), inputs.size()),
        streams_(inputs),
        starts_(inputs.size()) {}

 private:
  StreamPtr open(int64_t dataset, const Json* state) override {
    Stream& stream = *streams_[dataset];
    const bool is_fresh = !starts_[dataset].trail;
    if (is_fresh) starts_[dataset] = stream.checkpoint();
    if (state != nullptr || !is_fresh)
      stream.restore(state != nullptr ? *state : starts_[dataset].state());
    return streams_[dataset];
  }

  const std::vector<StreamPtr> streams_;
  std::vector<Checkpoint> starts_;
};

class LazyInterleave final : public Interleave {
 public:
  explicit LazyInterleave(LazyInputs inputs)
      : Interleave({}, std::make_shared<Meter>(kInterleaveName, Venue::kUser), inputs.count,
                   inputs.cycle_length),
        inputs_(std::move(inputs)) {}

 private:
  StreamPtr open(int64_t dataset, const Json* state) override {
    auto early = waiting_.extract(dataset);
    StreamPtr stream = early && state == nullptr ? std::move(early.mapped()) : open_anew(dataset);
    if (state == nullptr) return stream;
    if (!stream)
      fail(ErrorKind::kValue, "the state is within dataset ", dataset, ", which is None");
    stream->restore(*state);
    return stream;
  }

  void look_ahead(int64_t next_dataset) override {
    const auto ahead =
        static_cast<int64_t>(std::min<size_t>(inputs_.opened_ahead, inputs_.count - next_dataset));
    std::erase_if(waiting_, [&](const auto& entry) {
      return entry.first < next_dataset || entry.first >= next_dataset + ahead;
    });
    for (int64_t dataset = next_dataset; dataset < next_dataset + ahead; ++dataset) {
      if (waiting_.contains(dataset)) continue;
      if (const StreamPtr& stream = waiting_.emplace(dataset, open_anew(dataset)).first->second)
        stream->start();
    }
  }

  StreamPtr open_anew(int64_t dataset) const {
    try {
      return inputs_.open(dataset);
    } catch (const std::exception&) {
      return std::make_shared<BrokenInput>(
          current_failure(concat(kInterleaveName, ", in opening dataset ", dataset)));
    }
  }

  const LazyInputs inputs_;
  std::map<int64_t, StreamPtr> waiting_;
};

}  // namespace

StreamPtr make_interleave(std::vector<StreamPtr> inputs) {
  return std::make_shared<FixedInterleave>(inputs);
}

StreamPtr make_lazy_interleave(LazyInputs inputs) {
  return std::make_shared<LazyInterleave>(std::move(inputs));
}

}  // namespace headrace
