#include "headrace/stages/lanes.h"

#include <functional>
#include <queue>
#include <utility>

namespace headrace {
namespace {

constexpr const char* kLanesName = "lanes";
constexpr int64_t kLanesVersion = 1;
constexpr int64_t kMostCounted = int64_t{1} << 62;  // So that counting on cannot overflow.

struct Share {
  int64_t number_of(size_t lane) const { return host + static_cast<int64_t>(lane) * hosts; }

  int64_t host;
  int64_t hosts;
  std::shared_ptr<const Json::List> mixtures;
};

struct Place {
  bool has_ended() const { return !checkpoint.trail; }

  int64_t taken = 0;
  Checkpoint checkpoint;
};

// Blocks of one large row are common, so most histories build on the one before rather than copy
// every lane's place.
struct LanesHistory final : Trail {
  Json state_after(size_t slot) const override {
    const size_t count = std::min(slot + 1, changes.size());
    const std::vector<Place> places = places_after(count);
    Json::Dict lanes;
    for (size_t lane = 0; lane < places.size(); ++lane) {
      const Place& place = places[lane];
      Json::Dict entry{{"taken", place.taken}, {"ended", place.has_ended()}};
      entry.emplace_back("state", place.has_ended() ? Json() : place.checkpoint.state());
      if (lane < share.mixtures->size() && !(*share.mixtures)[lane].as_list().empty())
        entry.emplace_back("mixtures", (*share.mixtures)[lane]);
      lanes.emplace_back(std::to_string(share.number_of(lane)), std::move(entry));
    }
    return Json::Dict{{"version", kLanesVersion},
                      {"count", std::ssize(places) * share.hosts},
                      {"position", position + static_cast<int64_t>(count) * share.hosts},
                      {"lanes", std::move(lanes)}};
  }

  Origin origin(size_t slot) const override {
    return changes.empty() ? Origin() : changes[slot].second.checkpoint.origin();
  }

  std::vector<Place> places_after(size_t count) const {
    std::vector<Place> places = earlier ? earlier->places_after(earlier->changes.size()) : before;
    for (size_t i = 0; i < count; ++i) places[changes[i].first] = changes[i].second;
    return places;
  }

  Share share{};
  int64_t position = 0;
  std::shared_ptr<const LanesHistory> earlier;
  std::vector<Place> before;                      // Empty if there is an earlier history.
  std::vector<std::pair<size_t, Place>> changes;  // One for each slot.
};

int64_t bounded_count(const Json& state, const char* key) {
  const int64_t count = state_count(state, key);
  if (count > kMostCounted) fail(ErrorKind::kValue, "the state's ", quote(key), " is too large");
  return count;
}

class LanesStream final : public Stream {
 public:
  LanesStream(const std::vector<StreamPtr>& lanes, Share share, const MeterPtr& meter)
      : Stream(lanes, meter), share_(std::move(share)), meter_(meter) {
    inputs_.reserve(lanes.size());
    for (const StreamPtr& lane : lanes) {
      turns_.emplace(0, places_.size());
      places_.push_back({0, inputs_.emplace_back(lane).checkpoint()});
    }
  }

  Parcel next(size_t wanted) override {
    if (!started_) start();
    while (!turns_.empty() && !input_in_turn().fill_before_end(1)) {
      places_[turns_.top().second].checkpoint = {};
      turns_.pop();
      latest_ = nullptr;
    }
    if (turns_.empty()) return {};
    const std::shared_ptr<LanesHistory> history = begin_history();
    MergedBlock output(on_demand() ? wanted : SIZE_MAX);
    do {
      const size_t lane = turns_.top().second;
      Place& place = places_[lane];
      place = {place.taken + 1, output.take_from(inputs_[lane])};
      history->changes.emplace_back(lane, place);
      turns_.pop();
      turns_.emplace(place.taken, lane);
      position_ += share_.hosts;
    } while (output.wants_from(input_in_turn()) && !input_in_turn().failure_here());
    latest_ = history;
    chained_slots_ += output.size();
    meter_->count(output.size(), 0, 0);
    return {output.finish(), history};
  }

  Checkpoint checkpoint() override { return {begin_history(), 0}; }

  void restore(const Json& state) override {
    const std::vector<const Json*> saved = own_lanes_in(state);
    position_ = bounded_count(state, "position");
    turns_ = {};
    latest_ = nullptr;
    started_ = false;
    for (size_t lane = 0; lane < inputs_.size(); ++lane) {
      places_[lane] = {bounded_count(*saved[lane], "taken"), {}};
      if (saved[lane]->at("ended").as_bool()) continue;
      inputs_[lane].restore(saved[lane]->at("state"));
      places_[lane].checkpoint = inputs_[lane].checkpoint();
      turns_.emplace(places_[lane].taken, lane);
    }
  }

  void start() override {
    for (size_t lane = 0; lane < inputs_.size(); ++lane) {
      if (!places_[lane].has_ended()) inputs_[lane].stream().start();
    }
    started_ = true;
  }

 private:
  using Turn = std::pair<int64_t, size_t>;  // How many elements a lane has given, and the lane.

  Cursor& input_in_turn() { return inputs_[turns_.top().second]; }

  std::shared_ptr<LanesHistory> begin_history() {
    constexpr size_t kLongestChain = 256;
    auto history = std::make_shared<LanesHistory>();
    history->share = share_;
    history->position = position_;
    if (chained_slots_ >= std::min(places_.size(), kLongestChain)) latest_ = nullptr;
    history->earlier = latest_;
    if (!latest_) {
      history->before = places_;
      chained_slots_ = 0;
    }
    return history;
  }

  std::vector<const Json*> own_lanes_in(const Json& state) const {
    const bool is_dict = std::holds_alternative<Json::Dict>(state.value());
    if (is_dict && state.find("lanes") != nullptr && state.find("version") != nullptr &&
        state_integer(state, "version") != kLanesVersion) {
      fail(ErrorKind::kValue, "the state of lanes has version ", state_integer(state, "version"),
           ", but this release reads version ", kLanesVersion);
    }
    expect_state_keys(state, {"version", "count", "position", "lanes"}, kLanesName);
    const int64_t count = std::ssize(inputs_) * share_.hosts;
    if (state_count(state, "count") != count) {
      fail(ErrorKind::kValue, "the state is of ", state_count(state, "count"),
           " lanes, but this pipeline has ", count);
    }
    const Json& lanes = state.at("lanes");
    std::vector<const Json*> own;
    for (size_t lane = 0; lane < inputs_.size(); ++lane) {
      own.push_back(lanes.find(std::to_string(share_.number_of(lane))));
      if (own.back() == nullptr || lanes.as_dict().size() != inputs_.size()) {
        fail(ErrorKind::kValue, "the state does not hold just the lanes of host ", share_.host,
             " of ", share_.hosts,
             "; to resume on other hosts, give set_state the list of all hosts' states");
      }
      const Json& entry = *own.back();
      if (std::holds_alternative<Json::Dict>(entry.value()) && entry.find("mixtures") != nullptr) {
        expect_state_keys(entry, {"taken", "ended", "state", "mixtures"}, "a lane");
      } else {
        expect_state_keys(entry, {"taken", "ended", "state"}, "a lane");
      }
    }
    return own;
  }

  const Share share_;
  const MeterPtr meter_;
  std::vector<Cursor> inputs_;
  std::vector<Place> places_;
  // The turn follows from the lanes' own counts, so it holds for any set of lanes.
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns_;
  int64_t position_ = 0;
  std::shared_ptr<const LanesHistory> latest_;  // Null, or a history that ends in `places_`.
  size_t chained_slots_ = 0;
  bool started_ = false;
};

}  // namespace

StreamPtr make_lanes_stream(const std::vector<StreamPtr>& lanes, int64_t host, int64_t hosts,
                            Json::List mixtures) {
  if (host < 0 || host >= hosts) fail(ErrorKind::kValue, "there is no host ", host, " of ", hosts);
  Share share{host, hosts, std::make_shared<Json::List>(std::move(mixtures))};
  return std::make_shared<LanesStream>(lanes, std::move(share), native_meter(kLanesName));
}

}  // namespace headrace
