#pragma once

#include <memory>
#include <string_view>

#include "headrace/base/function_ref.h"
#include "headrace/io/file.h"

struct z_stream_s;

namespace headrace {

using ByteSink = FunctionRef<void(std::string_view)>;

bool starts_like_zlib_or_gzip(std::string_view start);

// Inflates every gzip member or zlib stream in the file. Anything else in it, or an end in
// mid-stream, is a DataError.
void inflate_file(const File& file, ByteSink sink);

enum class ZlibContainer { kGzip, kZlib };

class Deflater {
 public:
  explicit Deflater(ZlibContainer container);
  ~Deflater();
  Deflater(const Deflater&) = delete;
  Deflater& operator=(const Deflater&) = delete;

  void deflate(std::string_view bytes, bool last, ByteSink sink);

 private:
  std::unique_ptr<z_stream_s> stream_;
};

}  // namespace headrace
