// The input is a TFRecord file. What a plain one holds must also come out of it once compressed.

#include "fuzz.h"
#include "gzip.h"
#include "headrace/formats/tfrecord_frame.h"
#include "headrace/formats/tfrecord_reader.h"
#include "headrace/formats/zlib_stream.h"

namespace headrace {
namespace {

std::optional<Strings> records_in(std::string_view bytes) {
  try {
    return read_alone_and_together(*open_tfrecord(memory_file(bytes)));
  } catch (const DataError&) {
    return std::nullopt;
  }
}

}  // namespace

void fuzz(std::string_view input) {
  const std::optional<Strings> records = records_in(input);
  if (!tfrecord::frame_length(input)) return;

  // Two members, so that a header can straddle two pieces of the scan.
  std::string compressed;
  const size_t cut = static_cast<uint8_t>(input.back()) % input.size();
  for (const std::string_view part : {input.substr(0, cut), input.substr(cut)})
    compressed += gzipped(part);
  require(records_in(compressed) == records);
}

}  // namespace headrace
