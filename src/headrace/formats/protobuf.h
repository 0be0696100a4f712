#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "headrace/base/bytes.h"

namespace headrace {

enum WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kDelimited = 2,
  kGroupStart = 3,
  kGroupEnd = 4,
  kFixed32 = 5,
};

constexpr uint64_t field_tag(uint64_t number, WireType type) { return number << 3 | type; }

// Steps through the fields of a protocol buffer. Groups, which are legal as unknown fields, are
// passed over whole.
class ProtoReader {
 public:
  ProtoReader(std::string_view message, const char* subject)
      : bytes_(message, subject), subject_(subject) {}

  // False at the end of the message.
  [[gnu::always_inline]] bool next() {
    if (bytes_.done()) return false;
    if (!read_short_delimited()) *this = after_any_field(*this);
    return true;
  }

  bool is(uint64_t number, WireType type) const { return tag_ == field_tag(number, type); }

  // Of a varint field.
  uint64_t number() const { return number_; }

  // Of a delimited or fixed-width field.
  std::string_view payload() const { return payload_; }

 private:
  // Nearly every field is one of these: a tag of one byte, and a length of one or two.
  [[gnu::always_inline]] bool read_short_delimited() {
    const std::string_view rest = bytes_.rest();
    if (rest.size() < 3) return false;
    const size_t tag = static_cast<uint8_t>(rest[0]);
    size_t length = static_cast<uint8_t>(rest[1]);
    size_t header = 2;
    if ((tag & 0x87) != kDelimited || tag < 8) return false;
    if (length >= 0x80) {
      if (static_cast<uint8_t>(rest[2]) >= 0x80) return false;
      length = (length & 0x7f) | size_t{static_cast<uint8_t>(rest[2])} << 7;
      header = 3;
    }
    if (header + length > rest.size()) return false;
    tag_ = tag;
    payload_ = {bytes_.take(header + length).data() + header, length};
    return true;
  }

  // By value, so that a reader's address is never taken and it can stay in registers.
  static ProtoReader after_any_field(ProtoReader reader);

  void read_field() {
    tag_ = bytes_.varint();
    if (tag_ < 8 || tag_ > UINT32_MAX) fail_data(subject_, " holds an invalid field number");
    switch (tag_ & 7) {
      case kDelimited: payload_ = bytes_.take(bytes_.varint()); break;
      case kVarint: number_ = bytes_.varint(); break;
      case kFixed64: payload_ = bytes_.take(8); break;
      case kFixed32: payload_ = bytes_.take(4); break;
      case kGroupStart:
      case kGroupEnd: break;
      default: fail_data(subject_, " holds an invalid wire type");
    }
  }

  void skip_group();

  ByteReader bytes_;
  const char* subject_;
  uint64_t tag_ = 0;
  uint64_t number_ = 0;
  std::string_view payload_;
};

inline void append_varint_field(std::string& message, uint64_t number, uint64_t value) {
  append_varint(message, field_tag(number, kVarint));
  append_varint(message, value);
}

inline void append_delimited_field(std::string& message, uint64_t number,
                                   std::string_view payload) {
  append_varint(message, field_tag(number, kDelimited));
  append_varint(message, payload.size());
  message += payload;
}

}  // namespace headrace
