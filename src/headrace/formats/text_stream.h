#pragma once

#include "headrace/base/settings.h"
#include "headrace/formats/zlib_stream.h"

namespace headrace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

bool starts_like_gzip_or_zstd(std::string_view start);

// Hands `sink` the file's bytes, after gzip or zstd, in pieces of any size.
void decompress_file(const File& file, const Limits& limits, ByteSink sink);

// Whether the file is compressed or in UTF-16 or UTF-32, so that its bytes are not its text. Throws
// if it begins like a file of another format.
bool is_encoded_text(const File& file);

// Hands `sink` the file's text in pieces of any size, until that returns false: after gzip or zstd,
// and turned to UTF-8 from the encoding that a byte order mark names. The mark itself comes too.
// Without a mark it is in `encoding`, as iconv names it; if that is empty, it is not checked.
void decode_text(const File& file, const Limits& limits, const std::string& encoding,
                 FunctionRef<bool(std::string_view)> sink);

}  // namespace headrace
