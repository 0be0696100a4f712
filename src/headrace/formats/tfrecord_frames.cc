#include "headrace/formats/tfrecord_frames.h"

#include <algorithm>

#include "headrace/base/host.h"
#include "headrace/formats/tfrecord_frame.h"
#include "headrace/formats/tfrecord_scan.h"

namespace headrace::tfrecord {
namespace {

constexpr size_t kPiece = size_t{256} << 10;

[[noreturn]] void fail_cut() { fail_data("the file is cut short in the middle of this record"); }

}  // namespace

FrameReader::FrameReader(FilePtr file, Limit record_limit)
    : file_(std::move(file)), record_limit_(record_limit), is_compressed_(is_compressed(*file_)) {
  if (is_compressed_) inflater_.emplace(*file_);
}

bool FrameReader::fill() {
  if (!gather(kHeaderSize)) {
    if (!unread_.empty()) fail_cut();
    return false;
  }
  const std::optional<uint64_t> length = frame_length(unread_);
  if (!length) fail_data("checksum mismatch in the record's length");
  if (!is_compressed_ && *length > file_->size() - offset_) fail_cut();
  record_limit_.check(*length, "a record");
  if (!gather(*length + kFrameOverhead)) fail_cut();
  return true;
}

std::optional<std::string_view> FrameReader::take() {
  const std::optional<uint64_t> length = frame_length(unread_);
  if (!length || *length > record_limit_.bytes() || *length + kFrameOverhead > unread_.size())
    return std::nullopt;
  const std::string_view frame = unread_.substr(0, *length + kFrameOverhead);
  skip(frame.size());
  return frame;
}

bool FrameReader::seek(uint64_t offset) {
  if (!is_compressed_ && offset > file_->size()) return false;
  if (!is_compressed_ || offset < offset_) {
    buffer_ = nullptr;
    unread_ = {};
    offset_ = is_compressed_ ? 0 : offset;
    if (is_compressed_) inflater_.emplace(*file_);
  }
  while (offset_ < offset) {
    if (!gather(1)) return false;
    skip(std::min<uint64_t>(unread_.size(), offset - offset_));
  }
  return gather(kHeaderSize) ? frame_length(unread_).has_value() : unread_.empty();
}

size_t FrameReader::read_some(char* target, size_t size) {
  if (is_compressed_) return inflater_->read(target, size);
  const uint64_t start = offset_ + unread_.size();
  size = std::min<uint64_t>(size, file_->size() - start);
  if (size > 0) read_into(*file_, {start, size}, target);
  return size;
}

// Frames that were taken still lie in the buffer, so it is only ever added to.
bool FrameReader::gather(size_t size) {
  while (unread_.size() < size) {
    check_stop();
    size_t begin = buffer_ ? static_cast<size_t>(unread_.data() - buffer_->data()) : 0;
    if (!buffer_ || begin + size > buffer_->size()) {
      const size_t piece =
          is_compressed_ ? kPiece : std::min<uint64_t>(kPiece, file_->size() - offset_);
      // With room for the next header, a run of large records is never copied.
      auto fresh = std::make_shared<Buffer>(std::max(piece, size + kHeaderSize));
      std::ranges::copy(unread_, fresh->data());
      unread_ = {fresh->data(), unread_.size()};
      buffer_ = std::move(fresh);
      begin = 0;
    }
    const size_t end = begin + unread_.size();
    const size_t added = read_some(buffer_->data() + end, buffer_->size() - end);
    if (added == 0) return false;
    unread_ = {unread_.data(), unread_.size() + added};
  }
  return true;
}

void FrameReader::skip(size_t size) {
  unread_.remove_prefix(size);
  offset_ += size;
}

}  // namespace headrace::tfrecord
