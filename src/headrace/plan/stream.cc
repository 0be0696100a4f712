#include "headrace/plan/stream.h"

#include <algorithm>

#include "headrace/plan/run_stage.h"

namespace headrace {

Stream::Stream(const Stream& parent, const std::vector<MeterPtr>& meters)
    : venue_(parent.venue_), outline_(extend_outline({parent.outline_}, meters)) {
  for (const MeterPtr& meter : meters) venue_ = std::max(venue_, meter->venue);
}

Stream::Stream(const std::vector<StreamPtr>& parents, const MeterPtr& meter)
    : venue_(meter->venue) {
  std::vector<OutlinePtr> outlines;
  for (const StreamPtr& parent : parents) {
    venue_ = std::max(venue_, parent->venue_);
    outlines.push_back(parent->outline_);
  }
  outline_ = extend_outline(std::move(outlines), {meter});
}

Json CountingTrail::state_after(size_t slot) const {
  Json parent = first_.trail->state_after(first_.slot + slot);
  if (key_ == nullptr) return parent;
  const int64_t added = counts_slots_ ? static_cast<int64_t>(slot) + 1 : 0;
  return Json::Dict{{"parent", std::move(parent)}, {key_, count_ + added}};
}

Checkpoint MergedBlock::take_from(Cursor& input) {
  constexpr size_t kLargeRow = 4096;
  const Block& block = input.block();
  if (size() == 0 && wanted_ > 1 && block.values && payload_bytes(*block.values, 0, 1) >= kLargeRow)
    wanted_ = 0;
  if (input.failure_here()) wanted_ = 0;
  Checkpoint place = input.here();
  builder_.append(block, input.slot(), 1);
  input.advance(1);
  return place;
}

bool Cursor::fill_before_end(size_t wanted) {
  if (!fill(wanted)) return false;
  const FailurePtr failure = failure_here();
  if (!failure || !failure->ends_stream) return true;
  advance(1);
  return false;
}

FailurePtr Cursor::failure_here() const {
  const Gap* gap = parcel_.block.gap_at(slot_);
  return gap != nullptr ? gap->failure : nullptr;
}

size_t Cursor::sound_slots(size_t most) const {
  const size_t count = std::min(most, available());
  for (const Gap& gap : parcel_.block.gaps_in(slot_, slot_ + count)) {
    if (gap.failure) return gap.slot - slot_;
  }
  return count;
}

Parcel Cursor::take(size_t count) {
  Parcel taken{slice(parcel_.block, slot_, count),
               slot_ == 0 ? parcel_.trail : std::make_shared<CountingTrail>(here())};
  advance(count);
  return taken;
}

bool Cursor::fill(size_t wanted) {
  if (available() > 0) return true;
  before_parcel_ = checkpoint();
  parcel_ = {};
  size_ = slot_ = 0;
  parcel_ = run_stream(*stream_, wanted);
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
  stream_->restore(state);
  parcel_ = {};
  size_ = slot_ = 0;
  before_parcel_ = {};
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
