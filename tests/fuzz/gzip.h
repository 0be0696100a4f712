#pragma once

#include <zlib.h>

#include <string>

namespace headrace {

// One gzip member.
inline std::string gzipped(std::string_view plain) {
  constexpr int kGzipFlag = 16;
  std::string input(plain);
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + kGzipFlag, MAX_MEM_LEVEL,
               Z_DEFAULT_STRATEGY);
  std::string member(deflateBound(&stream, input.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(input.data());
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<Bytef*>(member.data());
  stream.avail_out = member.size();
  deflate(&stream, Z_FINISH);
  member.resize(stream.total_out);
  deflateEnd(&stream);
  return member;
}

}  // namespace headrace
