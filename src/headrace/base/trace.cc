#include "headrace/base/trace.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <mutex>
#include <system_error>
#include <utility>

#include "headrace/base/error.h"
#include "headrace/base/fork.h"
#include "headrace/base/text.h"

namespace headrace::trace {
namespace {

// Each addition overwrites the file's ending, and only the first kind of ending invites one.
constexpr std::string_view kOpenEnding = "\n]}\n";
constexpr std::string_view kClosedEnding = "\n]}\n\n";
constexpr size_t kMostBuffered = size_t{256} << 10;
constexpr Nanoseconds kLongestBuffered = 250 * kMillisecond;

void append_integer(std::string& text, int64_t value) {
  std::array<char, 24> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

void append_microseconds(std::string& text, Nanoseconds time) {
  append_integer(text, time / kMicrosecond);
  append_integer(text, kMicrosecond + time % kMicrosecond);
  text[text.size() - 4] = '.';
}

void append_quoted(std::string& text, std::string_view name) {
  const bool is_text = is_utf8(name);
  text += '"';
  for (const char letter : name) {
    const auto byte = static_cast<uint8_t>(letter);
    if (byte < 0x20 || letter == '"' || letter == '\\' || (byte >= 0x80 && !is_text)) {
      constexpr std::string_view kHex = "0123456789abcdef";
      text += {'\\', 'u', '0', '0', kHex[byte >> 4], kHex[byte & 15]};
    } else {
      text += letter;
    }
  }
  text += '"';
}

std::string naming_event(std::string_view kind, int process, int thread, std::string_view name) {
  std::string text = concat(R"({"ph":"M","name":")", kind, R"(","pid":)", process, R"(,"tid":)",
                            thread, R"(,"args":{"name":)");
  append_quoted(text, name);
  return text + "}}";
}

// The recording that has this thread's name, and the thread's number there.
thread_local uint64_t named_in = 0;
thread_local int thread_id = 0;
std::atomic<uint64_t> recordings{0};

class Recorder {
 public:
  void open_file(const std::string& path, const std::string& process_name, uint64_t most_bytes,
                 bool owns) {
    const std::scoped_lock lock(mutex_);
    if (file_ >= 0 && owns_)
      fail(ErrorKind::kRuntime, "a trace is being recorded already, in ", path_);
    leave_file();
    process_ = getpid();
    const std::string naming = naming_event("process_name", process_, process_, process_name);
    file_ = open(path.c_str(), O_RDWR | O_CLOEXEC | (owns ? O_CREAT | O_TRUNC : 0), 0666);
    if (file_ < 0 || (owns && !write_at(concat("{\"traceEvents\":[\n", naming, kOpenEnding), 0))) {
      const int code = errno;
      close_file();
      throw SystemError(code, path);
    }
    path_ = path;
    owns_ = owns;
    most_bytes_ = most_bytes;
    trouble_.clear();
    buffer_ = owns ? "" : ",\n" + naming;
    written_at_ = wall_time();
    recording_ = ++recordings;
    is_recording = true;
  }

  // `rest` appends the fields that follow the name, the process, the thread and the time.
  template <class Rest>
  void add(std::string_view name, Nanoseconds begin, Nanoseconds now, Rest rest) {
    const std::scoped_lock lock(mutex_);
    if (file_ < 0 || !is_on()) return;
    if (std::exchange(named_in, recording_) != recording_) name_thread();
    buffer_ += ",\n{\"name\":";
    append_quoted(buffer_, name);
    buffer_ += ",\"pid\":";
    append_integer(buffer_, process_);
    buffer_ += ",\"tid\":";
    append_integer(buffer_, thread_id);
    buffer_ += ",\"ts\":";
    append_microseconds(buffer_, begin);
    rest(buffer_);
    if (buffer_.size() >= kMostBuffered || now - written_at_ > kLongestBuffered)
      write_buffer(kOpenEnding);
  }

  void flush() {
    const std::scoped_lock lock(mutex_);
    if (file_ >= 0 && !buffer_.empty()) write_buffer(kOpenEnding);
  }

  std::string finish() {
    const std::scoped_lock lock(mutex_);
    leave_file();
    return std::exchange(trouble_, {});
  }

 private:
  void leave_file() {
    is_recording = false;
    if (file_ >= 0) write_buffer(owns_ ? kClosedEnding : kOpenEnding);
    close_file();
  }

  void name_thread() {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    thread_id = gettid();
    buffer_ += ",\n" + naming_event("thread_name", process_, thread_id, name.data());
  }

  void write_buffer(std::string_view ending) {
    // Where the file system has no locks, one process alone still makes a sound file.
    while (flock(file_, LOCK_EX) < 0 && errno == EINTR) {
    }
    if (!append_to_file(ending)) is_recording = false;
    flock(file_, LOCK_UN);
    buffer_.clear();
    written_at_ = wall_time();
  }

  // False if the file takes no more.
  bool append_to_file(std::string_view ending) {
    std::string found(kOpenEnding.size(), ' ');
    const off_t end = lseek(file_, -std::ssize(found), SEEK_END);
    if (end < 0 || pread(file_, found.data(), found.size(), end) < 0 || found != kOpenEnding)
      return false;
    const bool fits = end + buffer_.size() + kClosedEnding.size() <= most_bytes_;
    if (!fits) {
      trouble_ = concat("it reached its limit of ", most_bytes_, " bytes");
      buffer_.clear();
    }
    if (write_at(buffer_.append(ending), end)) return fits;
    trouble_ = std::generic_category().message(errno);
    if (ftruncate(file_, end) == 0) write_at(kOpenEnding, end);
    return false;
  }

  bool write_at(std::string_view text, off_t offset) const {
    while (!text.empty()) {
      const ssize_t written = pwrite(file_, text.data(), text.size(), offset);
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) return false;
      text.remove_prefix(written);
      offset += written;
    }
    return true;
  }

  void close_file() {
    if (file_ >= 0) close(std::exchange(file_, -1));
  }

  std::mutex mutex_;
  int file_ = -1;
  int process_ = 0;
  bool owns_ = false;
  uint64_t most_bytes_ = 0;
  uint64_t recording_ = 0;
  Nanoseconds written_at_ = 0;
  std::string path_;
  std::string buffer_;
  std::string trouble_;
};

}  // namespace

void start(const std::string& path, const std::string& process_name, uint64_t most_bytes) {
  per_process<Recorder>().open_file(path, process_name, most_bytes, true);
}

void join(const std::string& path, const std::string& process_name, uint64_t most_bytes) {
  per_process<Recorder>().open_file(path, process_name, most_bytes, false);
}

void flush() {
  if (is_on()) per_process<Recorder>().flush();
}

std::string finish() { return per_process<Recorder>().finish(); }

void span(std::string_view category, std::string_view name, Nanoseconds begin, Nanoseconds end) {
  per_process<Recorder>().add(name, begin, end, [&](std::string& text) {
    text.append(R"(,"ph":"X","cat":")").append(category).append(R"(","dur":)");
    append_microseconds(text, end - begin);
    text += '}';
  });
}

void add_counter(std::string_view name, int64_t value) {
  const Nanoseconds now = wall_time();
  per_process<Recorder>().add(name, now, now, [&](std::string& text) {
    text += R"(,"ph":"C","args":{"value":)";
    append_integer(text, value);
    text += "}}";
  });
}

}  // namespace headrace::trace
