#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "headrace/io/file.h"

namespace headrace::tar {

constexpr uint64_t kBlock = 512;

// Whether this begins with a header whose checksum is right.
bool starts_with_header(std::string_view bytes);

// A regular file in an archive.
struct Member {
  std::string_view name;  // Valid until the next call of feed().
  uint64_t begin;         // Of its first header.
  Extent content;
  uint64_t end;  // After the padding.
};

// Walks through ustar, GNU, pax and V7 headers. It reads nothing itself, so the archive may be a
// file, a stream or memory.
class MemberParser {
 public:
  // `origin` is added to the offsets in messages.
  explicit MemberParser(uint64_t origin = 0) : origin_(origin) {}

  // The bytes that feed() needs next. They never lie before earlier ones.
  Extent wanted() const { return wanted_; }

  std::optional<Member> feed(std::string_view bytes);

  // Whether the end marker has come. Only zeros may follow it.
  bool has_ended() const { return has_ended_; }

 private:
  std::optional<Member> take_header(std::string_view header);
  void take_pax_records(std::string_view records, bool are_global);
  [[noreturn]] void refuse(std::string_view cause) const;

  uint64_t origin_;
  Extent wanted_{0, kBlock};
  uint64_t begin_ = 0;
  char extension_ = 0;  // The type of the header whose content is wanted, if any.
  bool has_ended_ = false;
  bool has_long_name_ = false;
  std::optional<uint64_t> long_size_;
  std::string name_;
};

}  // namespace headrace::tar
