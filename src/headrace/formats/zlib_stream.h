#pragma once

#include <memory>
#include <string_view>

#include "headrace/base/function_ref.h"
#include "headrace/io/file.h"

struct z_stream_s;

namespace headrace {

using ByteSink = FunctionRef<void(std::string_view)>;

bool starts_like_zlib_or_gzip(std::string_view start);

// Inflates every gzip member or zlib stream in a file, which must outlive it. Anything else in the
// file, or an end in mid-stream, is a DataError once all that came before has been read.
class Inflater {
 public:
  explicit Inflater(const File& file);
  ~Inflater();
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  // Writes some bytes, at most `size`, and returns their number. Zero is the end.
  size_t read(char* target, size_t size);

 private:
  const File& file_;
  const Buffer input_;
  std::unique_ptr<z_stream_s> stream_;
  uint64_t offset_ = 0;
  int status_ = 0;
};

void inflate_file(const File& file, ByteSink sink);

}  // namespace headrace
