#include "headrace/ops/registry.h"

#include <algorithm>
#include <array>

#include "headrace/ops/factories.h"

namespace headrace {

ElementStagePtr make_operator(std::string_view name, const Json& arguments) {
  struct Entry {
    std::string_view name;
    ElementStagePtr (*make)(const Json&);
  };
  static constexpr std::array kOperators = {
      Entry{"Cast", ops::make_cast},
      Entry{"DecodeRaw", ops::make_decode_raw},
      Entry{"OneHot", ops::make_one_hot},
      Entry{"PadOrTrim", ops::make_pad_or_trim},
      Entry{"ParseExample", ops::make_parse_example},
      Entry{"ParseSequenceExample", ops::make_parse_sequence_example},
      Entry{"Rename", ops::make_rename},
      Entry{"Reshape", ops::make_reshape},
      Entry{"Scale", ops::make_scale},
      Entry{"Select", ops::make_select},
  };
  const auto* found = std::ranges::find(kOperators, name, &Entry::name);
  if (found == kOperators.end())
    fail(ErrorKind::kValue, "there is no operator named ", quote(name));
  return found->make(arguments);
}

}  // namespace headrace
