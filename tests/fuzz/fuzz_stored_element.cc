// The input is one stored element. What is read must survive being stored again.

#include "fuzz.h"
#include "headrace/formats/stored_element.h"

namespace headrace {

void fuzz(std::string_view input) {
  Workspace workspace;
  const std::vector<std::string_view> slots = {input, stored::kHole, input};
  const Block block = stored::decode(slots, nullptr, workspace);
  require(block.size() == slots.size() && !stored::holds_objects(input));
  if (!block.values) return;
  const ColumnPtr once = stored::encode(*block.values, workspace);
  const std::vector<std::string_view> elements = stored::byte_strings(*once);
  const ColumnPtr twice =
      stored::encode(*stored::decode(elements, once, workspace).values, workspace);
  require(elements.at(0) == elements.at(1) && elements == stored::byte_strings(*twice));
}

}  // namespace headrace
