#include "headrace/formats/transposed_chunk.h"

#include <algorithm>

#include "headrace/formats/protobuf.h"

namespace headrace::riegeli {
namespace {

constexpr const char* kSubject = "the transposed chunk";

// Tags below 8 are no fields, but instructions.
constexpr uint64_t kNoOperation = 0;
constexpr uint64_t kPlainRecord = 1;
constexpr uint64_t kSubmessageStart = 2;
constexpr uint64_t kRecordStart = 3;
constexpr uint64_t kFirstField = 8;
constexpr uint64_t kSubmessageEnd = 6;  // A wire type.
constexpr uint8_t kFirstInlineValue = 10;

[[noreturn]] void fail_malformed(const char* cause) {
  fail_data(kSubject, " is malformed: ", cause);
}

struct State {
  bool is_varint() const { return tag >= kFirstField && (tag & 7) == kVarint; }

  bool reads_data() const {
    if (tag < kFirstField) return tag == kPlainRecord;
    if (is_varint()) return subtype < kFirstInlineValue;
    return (tag & 7) == kFixed32 || (tag & 7) == kFixed64 || (tag & 7) == kDelimited;
  }

  uint64_t tag = 0;
  size_t successor = 0;
  bool implicit = false;  // Its successor follows without a transition.
  uint8_t subtype = 0;
  size_t buffer = 0;
};

class Decoder {
 public:
  explicit Decoder(const Chunk& chunk)
      : header_(chunk.header),
        // No part of an honest chunk is much larger than its records.
        section_budget_(32 * (header_.decoded_size + header_.records) + 4096),
        front_(header_.decoded_size) {
    ByteReader data(chunk.data, kSubject);
    codec_ = parse_codec(static_cast<char>(data.byte()));
    ByteReader table(decode_section(data.take(data.varint())), kSubject);
    read_buffers(table, data);
    read_states(table);
    transitions_ = decode_section(data.rest());
  }

  ChunkRecords run() {
    records_.values = std::make_shared<Buffer>(header_.decoded_size);
    ByteReader transitions(transitions_, kSubject);
    const State* state = &states_[first_state_];
    size_t repeats = state->implicit ? 1 : 0;
    size_t implicit_run = 0;
    // Bounds the steps that produce nothing.
    uint64_t steps_left = 16 * (header_.decoded_size + header_.records + transitions_.size() + 1);
    while (true) {
      implicit_run = state->implicit ? implicit_run + 1 : 0;
      if (implicit_run > states_.size()) fail_malformed("its states run in a circle");
      if (steps_left-- == 0) fail_malformed("it takes far more steps than its records need");
      execute(*state);
      size_t next = state->successor;
      if (repeats == 0) {
        if (transitions.done()) break;
        const uint8_t transition = transitions.byte();
        next += transition >> 2;
        if (next >= states_.size()) fail_malformed("a transition leads to no state");
        repeats = (transition & 3U) + 1;
      }
      state = &states_[next];
      if (!state->implicit) --repeats;
    }
    if (front_ != 0 || record_end_ != 0 || !open_.empty() || records_.count() != header_.records) {
      fail_malformed("it does not hold the records that its header states");
    }
    std::reverse(records_.ends.begin(), records_.ends.end());
    return std::move(records_);
  }

 private:
  struct Submessage {
    uint64_t end;
    uint64_t tag;
  };

  void spend(uint64_t bytes) {
    if (bytes > section_budget_) fail_malformed("its parts are far larger than its records");
    section_budget_ -= bytes;
  }

  std::string_view decode_section(std::string_view stored) {
    const Section section(codec_, stored);
    spend(section.decoded_size());
    const Buffer& plain = *sections_.emplace_back(std::make_shared<Buffer>(section.decoded_size()));
    section.decode(plain.data());
    return {plain.data(), plain.size()};
  }

  static size_t read_count(ByteReader& table) {
    const uint64_t count = table.varint();
    if (count > table.rest().size()) fail_malformed("a count is larger than its table");
    return count;
  }

  void read_buffers(ByteReader& table, ByteReader& data) {
    const size_t bucket_count = read_count(table);
    const size_t buffer_count = read_count(table);
    std::vector<Section> buckets;
    uint64_t total = 0;
    for (size_t i = 0; i < bucket_count; ++i) {
      spend(buckets.emplace_back(codec_, data.take(table.varint())).decoded_size());
      total += buckets.back().decoded_size();
    }
    const Buffer& joined = *sections_.emplace_back(std::make_shared<Buffer>(total));
    char* target = joined.data();
    for (const Section& bucket : buckets) {
      bucket.decode(target);
      target += bucket.decoded_size();
    }
    ByteReader plain({joined.data(), joined.size()}, kSubject);
    for (size_t i = 0; i < buffer_count; ++i)
      buffers_.emplace_back(plain.take(table.varint()), kSubject);
  }

  void read_states(ByteReader& table) {
    states_.resize(read_count(table));
    for (State& state : states_) state.tag = table.varint();
    for (State& state : states_) {
      const uint64_t successor = table.varint();
      if (successor >= 2 * states_.size()) fail_malformed("a state has no successor");
      state.implicit = successor >= states_.size();
      state.successor = successor % states_.size();
    }
    for (State& state : states_) {
      if (state.is_varint()) state.subtype = table.byte();
    }
    for (State& state : states_) {
      if (!state.reads_data()) continue;
      state.buffer = table.varint();
      if (state.buffer >= buffers_.size()) fail_malformed("a state has no buffer");
    }
    first_state_ = table.varint();
    if (first_state_ >= states_.size()) fail_malformed("it has no first state");
  }

  char* prepend(std::string_view bytes) {
    if (bytes.size() > front_) fail_malformed("its records are larger than its header states");
    front_ -= bytes.size();
    copy_bytes(records_.values->data() + front_, bytes);
    return records_.values->data() + front_;
  }

  void prepend_varint(uint64_t value) {
    std::string bytes;
    append_varint(bytes, value);
    prepend(bytes);
  }

  void close_record() {
    if (!open_.empty()) fail_malformed("a submessage has no start");
    if (records_.count() == header_.records) fail_malformed("it holds too many records");
    records_.ends.push_back(std::exchange(record_end_, front_));
  }

  void execute(const State& state) {
    switch (state.tag) {
      case kNoOperation: return;
      case kPlainRecord:
        prepend(buffers_[state.buffer].take(buffers_.back().varint()));
        [[fallthrough]];
      case kRecordStart: return close_record();
      case kSubmessageStart:
        if (open_.empty()) fail_malformed("a submessage has no end");
        prepend_varint(open_.back().end - front_);
        prepend_varint(open_.back().tag);
        return open_.pop_back();
      default: return prepend_field(state);
    }
  }

  void prepend_field(const State& state) {
    if (state.tag < kFirstField) fail_malformed("a state has an unknown instruction");
    switch (state.tag & 7) {
      case kSubmessageEnd:
        if (open_.size() >= front_) fail_malformed("it opens more submessages than fit");
        return open_.push_back({front_, field_tag(state.tag >> 3, kDelimited)});
      case kVarint:
        if (state.reads_data()) {
          char* bytes = prepend(buffers_[state.buffer].take(state.subtype + 1));
          std::for_each_n(bytes, state.subtype,
                          [](char& byte) { byte = static_cast<char>(byte | 0x80); });
        } else {
          prepend(std::string(1, static_cast<char>(state.subtype - kFirstInlineValue)));
        }
        break;
      case kFixed32: prepend(buffers_[state.buffer].take(4)); break;
      case kFixed64: prepend(buffers_[state.buffer].take(8)); break;
      case kDelimited: {
        ByteReader& buffer = buffers_[state.buffer];
        const std::string_view before = buffer.rest();
        buffer.take(buffer.varint());
        prepend(before.substr(0, before.size() - buffer.rest().size()));
        break;
      }
      case kGroupStart:
      case kGroupEnd: break;
      default: fail_malformed("a state has an invalid wire type");
    }
    prepend_varint(state.tag);
  }

  const ChunkHeader header_;
  uint64_t section_budget_;
  Codec codec_ = Codec::kNone;
  std::vector<BufferPtr> sections_;
  std::vector<ByteReader> buffers_;
  std::vector<State> states_;
  size_t first_state_ = 0;
  std::string_view transitions_;

  ChunkRecords records_;
  uint64_t front_;  // The output so far lies from here to the end.
  uint64_t record_end_ = front_;
  std::vector<Submessage> open_;
};

}  // namespace

ChunkRecords decode_transposed_chunk(const Chunk& chunk) { return Decoder(chunk).run(); }

}  // namespace headrace::riegeli
