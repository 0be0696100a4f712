#pragma once

#include <string>
#include <string_view>

#include "headrace/io/descriptor.h"
#include "headrace/io/file.h"

namespace headrace {

// A file that appears under its name whole or not at all: until publish() succeeds, what was there
// stays. Only a device or a pipe is written in place.
class OutputFile {
 public:
  explicit OutputFile(FilePath path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);

  // The bytes written so far.
  uint64_t size() const { return size_; }

  // With `durable`, the content reaches the disk before the name does.
  void publish(bool durable = true);

  // Reads back what was written, whether it was published or not.
  FilePtr reopen();

 private:
  void flush();
  void write_through(std::string_view bytes);
  std::string unused_name() const;
  [[noreturn]] void fail_with_errno() const;

  FilePath path_;
  DescriptorPtr descriptor_;
  bool in_place_ = false;
  std::string temporary_name_;  // Empty while the file has no name.
  uint64_t generation_;
  std::string pending_;
  uint64_t size_ = 0;
};

}  // namespace headrace
