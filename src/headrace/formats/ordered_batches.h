#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>

namespace headrace {

// Encodes the batches of one file on the thread pool, and has them written in order by the thread
// that adds them. Only a few are under way at a time. After an error it must be dropped.
class OrderedBatches {
 public:
  // About what a batch should hold: a few milliseconds of compression.
  static constexpr size_t kBatchBytes = size_t{256} << 10;

  class Batch {
   public:
    virtual ~Batch() = default;
    // Runs on any thread, perhaps after the writer has gone, so it touches only the batch.
    virtual void encode() = 0;
    virtual void write() = 0;
  };

  explicit OrderedBatches(std::string file_name);
  ~OrderedBatches();
  OrderedBatches(const OrderedBatches&) = delete;
  OrderedBatches& operator=(const OrderedBatches&) = delete;

  void add(std::unique_ptr<Batch> batch, size_t bytes);

  // Writes all that has been added.
  void finish();

 private:
  struct Job;

  void write_oldest();
  void refuse_if_forked() const;

  const std::string file_name_;
  const uint64_t generation_;
  std::deque<std::shared_ptr<Job>> jobs_;
  size_t bytes_ = 0;
};

}  // namespace headrace
