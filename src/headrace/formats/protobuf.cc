#include "headrace/formats/protobuf.h"

#include <vector>

namespace headrace {

ProtoReader ProtoReader::after_any_field(ProtoReader reader) {
  reader.read_field();
  if ((reader.tag_ & 7) == kGroupStart || (reader.tag_ & 7) == kGroupEnd) reader.skip_group();
  return reader;
}

void ProtoReader::skip_group() {
  constexpr size_t kDeepestNesting = 100;  // As in protobuf itself.
  std::vector<uint64_t> open;
  while (true) {
    if ((tag_ & 7) == kGroupStart) {
      if (open.size() == kDeepestNesting) {
        fail_data(subject_, " nests groups beyond the limit of ", kDeepestNesting);
      }
      open.push_back(tag_ >> 3);
    } else if ((tag_ & 7) == kGroupEnd) {
      if (open.empty() || open.back() != tag_ >> 3)
        fail_data(subject_, " ends a group that is not open");
      open.pop_back();
      if (open.empty()) return;
    }
    read_field();
  }
}

}  // namespace headrace
