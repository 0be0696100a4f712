#pragma once

#include <optional>

#include "headrace/base/settings.h"
#include "headrace/formats/zlib_stream.h"

namespace headrace::tfrecord {

// Reads the frames of a plain or compressed file in order, a large piece at a time, with no index.
// Offsets are those of the inflated bytes. A call that has thrown may be repeated.
class FrameReader {
 public:
  FrameReader(FilePtr file, Limit record_limit);

  // Where the next frame begins.
  uint64_t offset() const { return offset_; }

  // Reads until a whole frame is at hand. False at the end of the file.
  bool fill();

  // The next frame, if it is at hand, with its payload unchecked. It lies in buffer().
  std::optional<std::string_view> take();
  const BufferPtr& buffer() const { return buffer_; }

  // False unless a frame begins there, or the file ends. Inflates all that lies before.
  bool seek(uint64_t offset);

 private:
  size_t read_some(char* target, size_t size);
  bool gather(size_t size);
  void skip(size_t size);

  const FilePtr file_;
  const Limit record_limit_;
  const bool is_compressed_;
  std::optional<Inflater> inflater_;
  BufferPtr buffer_;
  std::string_view unread_;  // Ends where the free part of the buffer begins.
  uint64_t offset_ = 0;
};

}  // namespace headrace::tfrecord
