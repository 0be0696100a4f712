// The input is lines of JSON. Those that parse alone must give the same values together.

#include "fuzz.h"
#include "headrace/formats/json_lines.h"

namespace headrace {

void fuzz(std::string_view input) {
  for (const JsonLineParser& parser : {JsonLineParser(), JsonLineParser(Strings{"b", "a"})}) {
    Workspace workspace;
    std::vector<std::string_view> lines;
    Strings alone;
    for (size_t begin = 0, end = 0; begin < input.size(); begin = end + 1) {
      end = std::min(input.find('\n', begin), input.size());
      const std::string_view line = input.substr(begin, end - begin);
      try {
        alone.push_back(show(*parser.parse({&line, 1}, workspace), 0));
        lines.push_back(line);
      } catch (const DataError& error) {
        require(error.record() == 0 && is_utf8(error.cause()));
      }
    }
    if (!lines.empty()) require(show({parser.parse(lines, workspace), {}}) == alone);
  }
}

}  // namespace headrace
