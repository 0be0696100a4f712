#include "headrace/io/own_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace headrace {
namespace {

// One call moves 2 GiB at most.
template <class Byte, class Call>
bool move_all(Call call, const Descriptor& file, Byte* bytes, size_t size, uint64_t offset) {
  for (size_t done = 0; done < size;) {
    const ssize_t moved =
        call(file.number(), bytes + done, size - done, static_cast<off_t>(offset + done));
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

}  // namespace

DescriptorPtr open_own_file(const std::string& path, bool may_create) {
  if (may_create) {
    const int created = open(path.c_str(), O_CREAT | O_EXCL | O_CLOEXEC | O_WRONLY, 0600);
    if (created >= 0) close(created);
    if (created < 0 && errno != EEXIST) return nullptr;
  }
  DescriptorPtr file = open_descriptor(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
  struct stat status {};
  if (!file || fstat(file->number(), &status) != 0) return nullptr;
  if (S_ISREG(status.st_mode) && status.st_nlink == 1 && status.st_uid == geteuid()) return file;
  file = nullptr;
  errno = EPERM;
  return nullptr;
}

bool read_at(const Descriptor& file, void* target, size_t size, uint64_t offset) {
  return move_all(pread, file, static_cast<char*>(target), size, offset);
}

bool write_at(const Descriptor& file, const void* bytes, size_t size, uint64_t offset) {
  return move_all(pwrite, file, static_cast<const char*>(bytes), size, offset);
}

}  // namespace headrace
