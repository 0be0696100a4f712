#include "headrace/ops/image/image_chain.h"

#include <algorithm>

#include "headrace/base/host.h"
#include "headrace/ops/image/arguments.h"
#include "headrace/ops/registry.h"

namespace headrace::image {
namespace {

// One row of a field: an image, or several of one size.
struct Job {
  std::optional<EncodedImage> encoded;
  const char* pixels = nullptr;
  Shape frames;  // The axes before the height.
  Size size;
  PixelType type{};
  bool has_channel_axis = true;
  std::optional<Route> route;
};

using Jobs = std::vector<Job>;

// What one thread draws on.
struct Easel {
  Canvases decoded;
  Canvases between;
  Renderer renderer;
};

// `frame_axes` is the number of axes before the height.
void describe_array(const ArrayColumn& array, size_t row, size_t frame_axes, Job& job) {
  if (is_string(array.dtype)) {
    fail(ErrorKind::kType, "expected pixels, but got ", describe(array),
         "; decode the image first, with DecodeImage");
  }
  const ShapeView shape = array.shapes[row];
  job.has_channel_axis = shape.size() == frame_axes + 3;
  if (!job.has_channel_axis && shape.size() != frame_axes + 2) {
    fail(ErrorKind::kValue, "expected a height, a width and perhaps channels, but the shape is ",
         describe_shape(shape));
  }
  job.pixels = array.row(row);
  job.frames.assign(shape.begin(), shape.begin() + static_cast<ptrdiff_t>(frame_axes));
  job.size = {shape[frame_axes], shape[frame_axes + 1]};
  job.type = {array.dtype, job.has_channel_axis ? static_cast<size_t>(shape.back()) : 1};
  if (job.size.height == 0 || job.size.width == 0 || job.type.channels == 0)
    fail(ErrorKind::kValue, "an image of shape ", describe_shape(shape), " has no pixels");
}

// Taken for HWC, such an image would be flipped and cropped along the wrong axes without a sign.
void refuse_channels_first(const Job& job, ShapeView shape) {
  constexpr int64_t kLeastSide = 8;
  const int64_t planes = job.size.height;
  if ((planes == 1 || planes == 3 || planes == 4) && job.size.width >= kLeastSide &&
      job.type.channels >= kLeastSide) {
    fail(ErrorKind::kValue, "the shape ", describe_shape(shape),
         " has its channels first; crop, resize and flip before layout='CHW'");
  }
}

// A file is bytes, or a vector of uint8.
std::string_view file_in(const ArrayColumn& array, size_t row) {
  if (array.dtype == DType::kBytes && array.shapes.items(row) == 1) return array.strings(row)[0];
  if (array.dtype == DType::kUInt8 && array.shapes.rank() == 1)
    return {array.row(row), array.row_bytes(row)};
  fail(ErrorKind::kType, "expected the bytes of one image file, but got ", describe(array));
}

void draw(const Route& route, PixelType type, Fetch fetch, const Normalization* normalization,
          char* target, Easel& easel) {
  Pixels before;
  const auto from_before = [&](const Rect& window) { return before.window(window); };
  for (size_t i = 0; i < route.passes().size(); ++i) {
    const Pass& pass = route.passes()[i];
    const bool is_last = i + 1 == route.passes().size();
    const Pixels after =
        is_last ? Pixels() : easel.between[i % 2].take(pass.kept.size, type.bytes());
    RowWriter writer(pass, type, is_last ? normalization : nullptr,
                     is_last ? static_cast<void*>(target) : after.data);
    easel.renderer.render(pass, type, i == 0 ? fetch : Fetch(from_before),
                          [&](int64_t y, const uint8_t* row) { writer(y, row); });
    before = after;
  }
}

void carry_out(const Job& job, const Normalization* normalization, char* target, size_t bytes,
               Easel& easel) {
  const size_t frames = item_count(job.frames);
  const size_t frame_bytes = job.size.height * job.size.width * job.type.bytes();
  for (size_t frame = 0; frame < frames; ++frame) {
    check_stop();
    const auto fetch = [&](const Rect& window) {
      if (job.encoded) return job.encoded->decode(window, easel.decoded);
      return packed_pixels(job.pixels + frame * frame_bytes, job.size, job.type.bytes())
          .window(window);
    };
    draw(*job.route, job.type, fetch, normalization, target + frame * (bytes / frames), easel);
  }
}

// Writes every row straight into the memory that a batch of them will be.
ColumnPtr carry_out(const Jobs& jobs, const Normalization* normalization, Workspace& workspace) {
  constexpr size_t kCostOfDecoding = 16;  // For each byte, against that of copying one.
  RowShapes shapes;
  size_t cost = 0;
  for (const Job& job : jobs) {
    const auto channels = static_cast<int64_t>(job.type.channels);
    const bool is_planar = normalization != nullptr && normalization->is_planar();
    if (normalization != nullptr) normalization->check(job.type.channels);
    Shape shape = job.frames;
    if (is_planar) shape.push_back(channels);
    shape.insert(shape.end(), {job.route->size().height, job.route->size().width});
    if (!is_planar && job.has_channel_axis) shape.push_back(channels);
    shapes.append(shape);
    cost += item_count(job.frames) * job.size.height * job.size.width * job.type.bytes() *
            (job.encoded ? kCostOfDecoding : 1);
  }
  const DType dtype = normalization != nullptr ? normalization->dtype() : jobs[0].type.dtype;
  ArrayBuilder output(dtype, Form::kArray, std::move(shapes), workspace);
  workspace.parallel_for(jobs.size(), cost + output.bytes(), [&](size_t begin, size_t end) {
    Easel easel;
    for (size_t row = begin; row < end; ++row)
      carry_out(jobs[row], normalization, output.row(row), output.column().row_bytes(row), easel);
  });
  return output.finish();
}

class ImageChain final : public RandomStage {
 public:
  ImageChain(ops::Fields fields, Recipe recipe)
      : RandomStage(fields.label(recipe.name)),
        fields_(std::move(fields)),
        recipe_(std::move(recipe)) {
    check_masks(recipe_.masks, fields_);
  }

  Block apply(const ColumnPtr& input, PositionSpan positions, Workspace& workspace) const override {
    Jobs leaders;  // Those of the first field, which the masks follow.
    ColumnPtr output = fields_.apply(input, workspace, [&](const ColumnPtr& values) {
      Jobs jobs = plan_images(*values->as<ArrayColumn>(), positions);
      ColumnPtr images =
          carry_out(jobs, recipe_.normalization ? &*recipe_.normalization : nullptr, workspace);
      if (leaders.empty()) leaders = std::move(jobs);
      return images;
    });
    if (recipe_.masks.empty()) return {output, {}};
    ops::Fields masks = fields_;
    masks.from = masks.to = recipe_.masks;
    const auto move = [&](const ColumnPtr& values) {
      return carry_out(plan_masks(*values->as<ArrayColumn>(), leaders, positions), nullptr,
                       workspace);
    };
    return {masks.apply(output, workspace, move), {}};
  }

  ElementStagePtr fused_with(const ElementStage& stage) const override {
    const auto* next = dynamic_cast<const ImageChain*>(&stage);
    if (next == nullptr || !next->fields_.in_place() || next->fields_.from != fields_.to)
      return nullptr;
    const Recipe& rest = next->recipe_;
    const bool both_move = !recipe_.steps.empty() && !rest.steps.empty();
    if (recipe_.normalization || rest.decoding || (both_move && recipe_.masks != rest.masks) ||
        is_masked(fields_, rest.masks)) {
      return nullptr;
    }
    // On a stream, an element that fails still counts for the random steps that it has passed.
    const auto may_fail = [](const Recipe::Step& step) {
      return step.move->refuses_small_images();
    };
    if (random_steps() > 0 && std::ranges::any_of(rest.steps, may_fail)) return nullptr;
    Recipe whole = recipe_;
    whole.name += "+" + rest.name;
    if (!rest.steps.empty()) whole.masks = rest.masks;
    whole.steps.insert(whole.steps.end(), rest.steps.begin(), rest.steps.end());
    whole.normalization = rest.normalization;
    ElementStagePtr fused = make_image_chain(fields_, std::move(whole));
    fused->meter().detail = "fused into one pass";
    return fused;
  }

  ElementStagePtr narrowed(NeededFields& needed) const override {
    fields_.narrow(needed);
    if (needed) needed->insert(recipe_.masks.begin(), recipe_.masks.end());
    return nullptr;
  }

  size_t random_steps() const override {
    return std::ranges::count_if(recipe_.steps,
                                 [](const auto& step) { return step.move->is_random(); });
  }

 private:
  Jobs plan_images(const ArrayColumn& array, PositionSpan positions) const {
    Jobs jobs(array.rows);
    for (size_t row = 0; row < array.rows; ++row) {
      Job& job = jobs[row];
      if (recipe_.decoding) {
        job.size = job.encoded.emplace(file_in(array, row), *recipe_.decoding).size();
        job.type = {DType::kUInt8, channels_of(recipe_.decoding->mode)};
      } else {
        describe_array(array, row, std::max<size_t>(array.shapes.rank(), 3) - 3, job);
        if (!recipe_.steps.empty()) refuse_channels_first(job, array.shapes[row]);
      }
      plan_route(job, positions, row, false);
    }
    return jobs;
  }

  Jobs plan_masks(const ArrayColumn& array, const Jobs& leaders, PositionSpan positions) const {
    Jobs jobs(array.rows);
    for (size_t row = 0; row < array.rows; ++row) {
      const Size size = leaders[row].size;
      describe_array(array, row, leaders[row].frames.size(), jobs[row]);
      if (jobs[row].size != size) {
        fail_data("the mask has the shape ", describe_shape(array.shapes[row]),
                  ", but its image is ", size.height, " high and ", size.width, " wide");
      }
      plan_route(jobs[row], positions, row, true);
    }
    return jobs;
  }

  void plan_route(Job& job, PositionSpan positions, size_t row, bool is_mask) const {
    Route& route = job.route.emplace(job.size);
    for (const auto& [move, seeding] : recipe_.steps) {
      Draws draws = move->is_random() ? seeding.at(positions[row]) : Draws(0);
      move->plan(route, draws, is_mask);
      limit_.check(route.size());
      // Between its two halves, a resize holds an image of the old height and the new width.
      if (const Pass& pass = route.passes().back(); pass.filter != Filter::kNearest)
        limit_.check({pass.window.size.height, pass.scaled.width});
    }
  }

  const ops::Fields fields_;
  const Recipe recipe_;
  const SizeLimit limit_;
};

// field, mode, apply_exif, min_size: zero for none.
const ops::Registration kDecodeImage("DecodeImage", [](const Json& arguments) {
  const DecodeOptions options{parse_mode(arguments.at("mode").as_string()),
                              arguments.at("apply_exif").as_bool(),
                              arguments.at("min_size").as_int()};
  return make_image_chain(ops::Fields(arguments), {.name = "DecodeImage", .decoding = options});
});

// field, and those of a Normalization.
const ops::Registration kNormalize("Normalize", [](const Json& arguments) {
  return make_image_chain(ops::Fields(arguments),
                          {.name = "Normalize", .normalization = Normalization(arguments)});
});

}  // namespace

ElementStagePtr make_image_chain(ops::Fields fields, Recipe recipe) {
  return std::make_shared<ImageChain>(std::move(fields), std::move(recipe));
}

}  // namespace headrace::image
