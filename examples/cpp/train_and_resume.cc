// Headrace without Python: writes Examples to an ArrayRecord file, reads them back shuffled,
// parsed, scaled and batched, and resumes from a saved state.
//
// Usage: train_and_resume FILE_TO_WRITE

#include <iostream>

#include "headrace/base/bytes.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/map_stream.h"
#include "headrace/engine/rewrite.h"
#include "headrace/formats/array_record_writer.h"
#include "headrace/formats/example.h"
#include "headrace/ops/registry.h"
#include "headrace/plan/run_stage.h"
#include "headrace/stages/batch.h"
#include "headrace/stages/batch_stream.h"
#include "headrace/stages/reorder.h"
#include "headrace/stages/sources.h"

namespace hr = headrace;
using Dict = hr::Json::Dict;
using List = hr::Json::List;

namespace {

constexpr size_t kBatchSize = 8;

void write_examples(const std::string& path) {
  const auto writer = hr::make_array_record_writer(path);
  for (int64_t label = 0; label < 1000; ++label) {
    hr::example::Builder example;
    example.add("label", {&label, 1});
    example.add("pixels", std::vector<int64_t>(4, label % 256));
    writer->write(example.finish());
  }
  writer->close();
}

hr::StreamPtr open_batches(const std::string& path) {
  const auto records = std::make_shared<hr::RecordSet>(hr::RecordFormat::kArrayRecord,
                                                       std::vector<hr::Shard>{{path}});
  hr::NodePtr plan = hr::source_node(hr::make_record_source(records));
  plan = hr::index_node(hr::make_shuffle(records->size(), /*seed=*/42), {plan});

  const Dict features = {{"label", Dict{{"dtype", "int64"}, {"shape", List{}}}},
                         {"pixels", Dict{{"dtype", "uint8"}, {"shape", List{2, 2}}}}};
  const Dict scale = {{"field", List{"pixels"}}, {"factor", 1 / 255.0}, {"offset", 0}};
  for (const auto& stage :
       hr::rewrite({hr::make_operator("ParseExample", Dict{{"features", features}}),
                    hr::make_operator("Scale", scale)})) {
    plan = hr::element_node(stage, plan);
  }

  const hr::Position two_epochs = 2 * records->size();
  return hr::make_batch_stream(hr::make_map_stream(plan, two_epochs, {.unit = kBatchSize}),
                               kBatchSize, /*drop_remainder=*/true, hr::make_stacker());
}

// Takes a batch, and describes its first record.
std::string step(hr::Iterator& batches) {
  const hr::Element batch = batches.next().value();
  if (batch.failure) hr::rethrow(*batch.failure);
  const hr::DictColumn& fields = hr::expect_dict(*batch.column);
  const hr::ArrayColumn& labels = hr::expect_array(*fields.at("label"));
  const hr::ArrayColumn& pixels = hr::expect_array(*fields.at("pixels"));
  return hr::concat("label ", hr::load<int64_t>(labels.row(batch.row)), ", pixel ",
                    std::to_string(hr::load<float>(pixels.row(batch.row))),
                    ", in a batch of shape ", hr::describe_shape(pixels.shapes[batch.row]));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: train_and_resume FILE_TO_WRITE");
  write_examples(argv[1]);

  hr::Iterator batches(open_batches(argv[1]));
  for (int i = 0; i < 3; ++i) std::cout << step(batches) << '\n';
  const hr::Json state = batches.state();
  const std::string expected = step(batches);

  hr::Iterator resumed(open_batches(argv[1]));
  resumed.restore(state);
  const std::string found = step(resumed);
  std::cout << "going on: " << expected << "\nresumed:  " << found << '\n';
  return found == expected ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
