#include "headrace/formats/tfrecord_reader.h"

#include <utility>

#include "headrace/base/fork.h"
#include "headrace/formats/tfrecord_frame.h"

namespace headrace {
namespace {

using tfrecord::Indexed;

class TfRecordFile final : public RecordFile {
 public:
  TfRecordFile(FilePtr file, tfrecord::IndexCache cache)
      : file_(std::move(file)), cache_(std::move(cache)) {
    try {
      Indexed indexed = cache_.open(file_);
      offsets_ = std::move(indexed.offsets);
      data_ = std::move(indexed.data);
    } catch (const DataError& error) {
      throw error.located(file_->name());
    }
    inflated_ = data_ != file_;
    set_size(static_cast<int64_t>(offsets_.size() - 1), offsets_[offsets_.size() - 1]);
  }

  void read(RecordNumbers numbers, std::span<std::string_view> records,
            Arena& arena) const override {
    const std::vector<Extent> extents = extents_of(numbers);
    size_t done = 0;
    try {
      for (size_t next = 0; done < numbers.size(); ++done) {
        if (done > 0 && numbers[done] == numbers[done - 1]) continue;
        cache_.limits().record.check(extents[next++].size - tfrecord::kFrameOverhead, "a record");
      }
      done = 0;
      const auto read_from = [&](const File& data) {
        const std::vector<char*> places = read_merged(data, extents, arena);
        size_t next = 0;
        for (done = 0; done < numbers.size(); ++done) {
          if (done > 0 && numbers[done] == numbers[done - 1]) {
            records[done] = records[done - 1];
          } else {
            records[done] = tfrecord::frame_payload({places[next], extents[next].size});
            ++next;
          }
        }
      };
      inflated_ ? read_from_copy(read_from) : read_from(*file_);
    } catch (const DataError& error) {
      throw DataError(error.cause(), file_->name(), numbers[done]);
    }
  }

  void will_read(RecordNumbers numbers) const override {
    if (!inflated_) file_->will_read(extents_of(numbers));
  }

 private:
  std::vector<Extent> extents_of(RecordNumbers numbers) const {
    std::vector<Extent> extents;
    extents.reserve(numbers.size());
    int64_t previous = -1;
    for (const int64_t number : numbers) {
      if (std::exchange(previous, number) != number) extents.push_back(offsets_.extent(number));
    }
    return extents;
  }

  // The inflated copy is only a cache. If it fails, take the entry that another process may have
  // put in its place, and failing that inflate the file again, once.
  void read_from_copy(FunctionRef<void(const File&)> read_from) const {
    for (int attempt = 0;; ++attempt) {
      std::unique_lock lock(leaf_mutex(this));
      const FilePtr copy = data_;
      const bool fresh = copy_is_fresh_;
      lock.unlock();
      try {
        return read_from(*copy);
      } catch (const Error&) {
        if (attempt == 2 || (attempt == 1 && fresh)) throw;
      }
      FilePtr replacement = (attempt == 0 ? cache_.open(file_) : cache_.rebuild(file_)).data;
      lock.lock();
      copy_is_fresh_ = attempt == 1 || (fresh && replacement->stamp() == copy->stamp());
      data_.swap(replacement);
      lock.unlock();
    }
  }

  const FilePtr file_;
  const tfrecord::IndexCache cache_;
  OffsetTable offsets_;
  bool inflated_ = false;
  mutable FilePtr data_;
  mutable bool copy_is_fresh_ = false;  // If so, damage in it is damage in the file.
};

}  // namespace

RecordFilePtr open_tfrecord(FilePtr file, tfrecord::IndexCache cache) {
  return std::make_shared<TfRecordFile>(std::move(file), std::move(cache));
}

}  // namespace headrace
