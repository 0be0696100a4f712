// The input is text from the user: options for a writer or a reader, or a size.

#include "fuzz.h"
#include "headrace/base/settings.h"
#include "headrace/formats/array_record_options.h"

namespace headrace {

void fuzz(std::string_view input) {
  const auto accepts = [](FunctionRef<void()> parse) {
    try {
      parse();
      return true;
    } catch (const Error& error) {
      // The message quotes the input, and the host must be able to decode it.
      require(error.kind() == ErrorKind::kValue && is_utf8(error.what()));
      return false;
    }
  };
  accepts([&] { check_reader_options(input); });
  accepts([&] { require(parse_byte_size(input, "size") > 0); });
  std::string normal;
  if (accepts([&] { normal = ArrayRecordOptions::parse(input).text(); })) {
    require(ArrayRecordOptions::parse(normal).text() == normal);
  }
}

}  // namespace headrace
