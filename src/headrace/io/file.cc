#include "headrace/io/file.h"

#include <filesystem>
#include <utility>

#include "headrace/io/storage.h"

namespace headrace {

FilePath::FilePath(std::string given) : name(std::move(given)), absolute(name) {
  if (!name.empty() && !is_url(name)) absolute = std::filesystem::absolute(name);
}

void read_into(const File& file, Extent extent, char* target) {
  const ReadRequest request{extent, target};
  file.read({&request, 1});
}

std::string read_string(const File& file, Extent extent) {
  std::string bytes(extent.size, '\0');
  read_into(file, extent, bytes.data());
  return bytes;
}

std::vector<char*> read_merged(const File& file, std::span<const Extent> extents, Arena& arena) {
  constexpr uint64_t kWidestGap = 1024;  // Copying more than this costs more than a system call.
  std::vector<ReadRequest> requests;
  requests.reserve(extents.size());
  uint64_t total = 0;
  uint64_t end = 0;
  for (const Extent& extent : extents) {
    if (requests.empty() || extent.offset > end + kWidestGap) {
      requests.push_back({{extent.offset, 0}, nullptr});
      end = extent.offset;
    }
    const uint64_t added = extent.offset + extent.size - end;
    requests.back().extent.size += added;
    total += added;
    end += added;
  }

  char* target = arena.allocate(total);
  std::vector<char*> places(extents.size());
  size_t next = 0;
  for (ReadRequest& request : requests) {
    const auto [offset, size] = request.extent;
    request.target = std::exchange(target, target + size);
    for (; next < extents.size() && extents[next].offset <= offset + size; ++next) {
      places[next] = request.target + (extents[next].offset - offset);
    }
  }
  file.read(requests);
  return places;
}

}  // namespace headrace
