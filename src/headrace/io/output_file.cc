#include "headrace/io/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/io/local_file.h"
#include "headrace/io/transfer.h"

namespace headrace {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 20;

std::string folder_of(const std::string& path) { return std::filesystem::path(path).parent_path(); }

std::string proc_name(const Descriptor& file) { return concat("/proc/self/fd/", file.number()); }

// Holds the content of a remote file until it is uploaded. It has no name.
DescriptorPtr open_spool() {
  std::string name = std::filesystem::temp_directory_path() / "headrace-XXXXXX";
  const int number = mkostemp(name.data(), O_CLOEXEC);
  if (number < 0) throw SystemError(errno, folder_of(name));
  unlink(name.c_str());
  return std::make_shared<Descriptor>(number);
}

}  // namespace

OutputFile::OutputFile(FilePath path) : path_(std::move(path)), generation_(fork_generation()) {
  if (path_.name.empty()) throw SystemError(ENOENT, path_.name);
  if (path_.name.find('\0') != std::string::npos) throw SystemError(EINVAL, path_.name);
  if (is_remote(path_)) {
    descriptor_ = open_spool();
    return;
  }
  struct stat existing {};
  const bool exists = stat(path_.absolute.c_str(), &existing) == 0;
  in_place_ = exists && !S_ISREG(existing.st_mode);
  if (in_place_) {
    descriptor_ = open_descriptor(path_.absolute, O_WRONLY);
  } else {
    if (exists) path_.absolute = std::filesystem::canonical(path_.absolute);  // Keeps symlinks.
    // A file without a name leaves nothing behind if the process is killed.
    descriptor_ = open_descriptor(folder_of(path_.absolute), O_TMPFILE | O_RDWR);
    if (!descriptor_ || access(proc_name(*descriptor_).c_str(), F_OK) != 0) {
      temporary_name_ = unused_name();
      descriptor_ = open_descriptor(temporary_name_, O_CREAT | O_EXCL | O_RDWR);
    }
  }
  if (!descriptor_) fail_with_errno();
  if (exists && !in_place_) fchmod(descriptor_->number(), existing.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (!temporary_name_.empty() && generation_ == fork_generation()) unlink(temporary_name_.c_str());
}

// Hidden, and unlike the final name, so that no pattern for the data matches it.
std::string OutputFile::unused_name() const {
  std::random_device random;
  return concat(folder_of(path_.absolute), "/.headrace-", random(), "-", random(), ".partial");
}

void OutputFile::fail_with_errno() const { throw SystemError(errno, path_.name); }

void OutputFile::write(std::string_view bytes) {
  if (pending_.size() + bytes.size() > kBufferBytes) {
    flush();
    // The disk works meanwhile, so that publish() has little to wait for; it reports any error.
    if (const uint64_t settled = size_ - size_ % kBufferBytes; settled > 0 && !is_remote(path_))
      sync_file_range(descriptor_->number(), 0, static_cast<off_t>(settled), SYNC_FILE_RANGE_WRITE);
  }
  if (bytes.size() > kBufferBytes) {
    write_through(bytes);
  } else {
    pending_ += bytes;
  }
  size_ += bytes.size();
}

void OutputFile::flush() {
  write_through(pending_);
  pending_.clear();
}

void OutputFile::write_through(std::string_view bytes) {
  if (generation_ != fork_generation()) {
    fail(ErrorKind::kRuntime, path_.name, " is being written by the process that forked this one");
  }
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_->number(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_with_errno();
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void OutputFile::publish(bool durable) {
  flush();
  if (in_place_) return;
  if (is_remote(path_)) {
    run_transfer({.kind = Transfer::Kind::kUpload, .path = path_, .upload = descriptor_});
    return;
  }
  if (durable && fsync(descriptor_->number()) != 0 && errno != EINVAL) fail_with_errno();
  if (temporary_name_.empty()) {
    // linkat cannot replace a file, so the way leads through a temporary name.
    std::string name = unused_name();
    if (linkat(AT_FDCWD, proc_name(*descriptor_).c_str(), AT_FDCWD, name.c_str(),
               AT_SYMLINK_FOLLOW) != 0) {
      fail_with_errno();
    }
    temporary_name_ = std::move(name);
  }
  if (std::rename(temporary_name_.c_str(), path_.absolute.c_str()) != 0) fail_with_errno();
  temporary_name_.clear();
}

FilePtr OutputFile::reopen() {
  flush();
  return adopt_local_file(path_, descriptor_);
}

}  // namespace headrace
