#include "headrace/stages/interleave_state.h"

#include <charconv>
#include <set>

namespace headrace::interleave {
namespace {

constexpr const char* kSeat = "next_index_in_cycle";
constexpr const char* kNextDataset = "next_index_in_datasets";
constexpr const char* kDatasets = "iterators_in_use_indices";
constexpr const char* kStates = "iterators_in_use_states";
constexpr const char* kExhausted = "exhausted";
constexpr const char* kFuture = "future_states";

struct FixedState final : Trail {
  explicit FixedState(Json fixed) : state(std::move(fixed)) {}
  Json state_after(size_t /*slot*/) const override { return state; }
  Json state;
};

int64_t below(int64_t value, int64_t limit, const char* key) {
  if (value < 0 || value >= limit) {
    fail(ErrorKind::kValue, "the state's ", quote(key), " holds ", value,
         ", which is out of range");
  }
  return value;
}

const Json::List& one_for_each_seat(const Json& state, const char* key, size_t seats) {
  const Json::List& list = state.at(key).as_list();
  if (list.size() != seats) {
    fail(ErrorKind::kValue, "the state is of ", list.size(),
         " workers or interleaved datasets, but this pipeline has ", seats);
  }
  return list;
}

}  // namespace

Json History::state_after(size_t slot) const {
  const Mark& mark = marks[slot];
  std::vector<Seat> seats = before;
  for (size_t i = 0; i < mark.changes; ++i) seats[changes[i].first] = changes[i].second;
  Json::List datasets;
  Json::List states;
  Json::List exhausted;
  for (const Seat& seat : seats) {
    datasets.emplace_back(seat.dataset);
    states.push_back(seat.place.trail ? seat.place.state() : Json());
    exhausted.emplace_back(seat.exhausted ? 1 : 0);
  }
  Json::Dict pending;
  for (auto entry = future->lower_bound(mark.turn.next_dataset); entry != future->end(); ++entry) {
    pending.emplace_back(std::to_string(entry->first), entry->second);
  }
  return Json::Dict{{kSeat, mark.turn.seat},
                    {kNextDataset, mark.turn.next_dataset},
                    {kDatasets, std::move(datasets)},
                    {kStates, std::move(states)},
                    {kExhausted, std::move(exhausted)},
                    {kFuture, std::move(pending)}};
}

Origin History::origin(size_t slot) const {
  return marks[slot].changes == 0 ? Origin()
                                  : changes[marks[slot].changes - 1].second.place.origin();
}

SavedState::SavedState(const Json& state, size_t seat_count, int64_t datasets) {
  if (std::holds_alternative<Json::Dict>(state.value()) && state.find(kFuture) == nullptr) {
    expect_state_keys(state, {kSeat, kNextDataset, kDatasets, kStates, kExhausted}, "interleave");
  } else {
    expect_state_keys(state, {kSeat, kNextDataset, kDatasets, kStates, kExhausted, kFuture},
                      "interleave");
    for (const auto& [key, pending] : state.at(kFuture).as_dict()) {
      int64_t dataset = -1;
      std::from_chars(key.data(), key.data() + key.size(), dataset);
      future->emplace(below(dataset, datasets, kFuture), pending);
    }
  }
  const Json::List& indices = one_for_each_seat(state, kDatasets, seat_count);
  const Json::List& states = one_for_each_seat(state, kStates, seat_count);
  const Json::List& exhausted = one_for_each_seat(state, kExhausted, seat_count);
  turn.seat = below(state_integer(state, kSeat), std::max<int64_t>(1, std::ssize(indices)), kSeat);
  turn.next_dataset = state_count(state, kNextDataset);
  if (turn.next_dataset > 0) below(turn.next_dataset - 1, datasets, kNextDataset);
  std::set<int64_t> open;
  for (size_t i = 0; i < seat_count; ++i) {
    const bool is_over = exhausted[i] != Json(0) && exhausted[i] != Json(false);
    const SavedSeat& seat =
        seats.emplace_back(SavedSeat{below(indices[i].as_int(), datasets, kDatasets),
                                     states[i].is_null() ? nullptr : &states[i], is_over});
    if (seat.state != nullptr && !is_over &&
        (seat.dataset >= turn.next_dataset || !open.insert(seat.dataset).second)) {
      fail(ErrorKind::kValue, "the state would read dataset ", seat.dataset,
           " of an interleave twice");
    }
  }
}

Checkpoint fixed_place(Json state) { return {std::make_shared<FixedState>(std::move(state)), 0}; }

}  // namespace headrace::interleave
