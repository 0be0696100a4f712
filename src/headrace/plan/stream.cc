#include "headrace/plan/stream.h"

#include <algorithm>

namespace headrace {

Stream::Stream(const Stream& parent, const std::vector<MeterPtr>& meters)
    : venue_(parent.venue_), outline_(extend_outline({parent.outline_}, meters)) {
  for (const MeterPtr& meter : meters) venue_ = std::max(venue_, meter->venue);
}

bool Cursor::fill(size_t wanted) {
  if (available() > 0) return true;
  before_parcel_ = checkpoint();
  parcel_ = {};
  size_ = slot_ = 0;
  parcel_ = stream_->next(wanted);
  size_ = parcel_.block.size();
  // Finding the end may have taken the stream past elements that it drops.
  if (size_ == 0) before_parcel_ = {};
  return size_ > 0;
}

void Cursor::advance(size_t count) {
  slot_ += count;
  if (slot_ == size_) parcel_.block = {};
}

Checkpoint Cursor::checkpoint() {
  if (slot_ > 0) return {parcel_.trail, slot_ - 1};
  if (!before_parcel_.trail) before_parcel_ = stream_->checkpoint();
  return before_parcel_;
}

void Cursor::restore(const Json& state) {
  parcel_ = {};
  size_ = slot_ = 0;
  before_parcel_ = {};
  stream_->restore(state);
}

void expect_state_keys(const Json& state, std::initializer_list<std::string_view> keys,
                       std::string_view stage) {
  const auto* dict = std::get_if<Json::Dict>(&state.value());
  if (dict != nullptr && dict->size() == keys.size() &&
      std::ranges::all_of(keys, [&](std::string_view key) { return state.find(key) != nullptr; })) {
    return;
  }
  std::string expected;
  for (const std::string_view key : keys) expected += (expected.empty() ? "" : ", ") + quote(key);
  fail(ErrorKind::kValue, "the state is not of this pipeline: ", stage,
       " expects a dict with the keys ", expected, ", not ", state.describe());
}

int64_t state_integer(const Json& state, std::string_view key) {
  const Json& value = state.at(key);
  if (!std::holds_alternative<int64_t>(value.value())) {
    fail(ErrorKind::kValue, "the state's ", quote(key), " must be a 64-bit integer, not ",
         value.describe());
  }
  return value.as_int();
}

int64_t state_count(const Json& state, std::string_view key) {
  const int64_t count = state_integer(state, key);
  if (count < 0) fail(ErrorKind::kValue, "the state's ", quote(key), " cannot be ", count);
  return count;
}

}  // namespace headrace
