// The input is a text file. Plain text must read the same once compressed, and skipping blank lines
// must drop just those.

#include "fuzz.h"
#include "gzip.h"
#include "headrace/formats/line_file.h"
#include "headrace/formats/text_stream.h"

namespace headrace {

void fuzz(std::string_view input) {
  setenv("HEADRACE_MAX_CACHE_BYTES", "1M", 0);  // A few bytes of zstd can hold millions of lines.
  const FilePtr file = memory_file(input);
  Strings lines = read_alone_and_together(LineFile(file, false));

  if (!input.empty() && !is_encoded_text(*file)) {
    std::string compressed;
    const size_t cut = static_cast<uint8_t>(input.back()) % input.size();
    for (const std::string_view part : {input.substr(0, cut), input.substr(cut)})
      compressed += gzipped(part);
    require(read_records(LineFile(memory_file(compressed), false)) == lines);
  }

  std::erase_if(lines, [](const std::string& line) {
    return line.find_first_not_of(" \t\r") == std::string::npos;
  });
  require(read_records(LineFile(file, true)) == lines);
}

}  // namespace headrace
