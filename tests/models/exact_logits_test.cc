#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "weft/comm/launch.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/models/generate.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using Ids = std::vector<int64_t>;

TEST_CASE("in exact mode a text has a training pass's logits in any batch of decoding steps",
          "[devices]") {
  const testing::OnEachDevice each;
  const std::string folder = std::string("tests/data/") +
                             GENERATE("tiny_gpt2", "tiny_llama", "tiny_gemma3", "tiny_qwen3_moe");
  const DType dtype = GENERATE(DType::kF32, DType::kBF16);
  CAPTURE(folder, dtype);
  const Ids text = {5, 61, 7, 200, 9, 3, 3, 140, 18, 77, 2, 91, 33, 8};
  const auto with_model = [&](const Job& job,
                              const std::function<void(World&, LanguageModel&)>& body) {
    Launch({.ranks = job.mesh.size(), .device = testing::TestDevice(), .threads = 1, .exact = true},
           [&](World& world) {
             ModelConfig config = ModelConfig::Load(folder);
             config.SetDropout(0);
             LanguageModel model(config);
             BuildStages(world, job, model, model.Recipe());
             model.LoadWeights(folder);
             body(world, model);
           });
  };

  std::vector<float> trained;
  const Job training = {.mesh = {{"cp", 2}, {"tp", 2}},
                        .options = {.dtype = dtype, .sequence_parallel = true}};
  with_model(training, [&](World& world, LanguageModel& model) {
    const DTensor ids =
        FromVector(world, training.mesh, {1, std::ssize(text)}, {Shard(1), Replicate()}, text);
    const std::vector<float> logits = model(ids).ToVector<float>();
    if (world.rank() == 0) trained = logits;
  });

  for (const char* mesh : {"dp=1", "tp=3", "ep=2,tp=2"}) {
    const Job serving = {
        .mesh = DeviceMesh::Parse(mesh), .options = {.dtype = dtype}, .inference = true};
    with_model(serving, [&](World& world, LanguageModel& model) {
      model.Eval();
      const NoGradScope no_grad(world);
      KeyValueCache cache(/*capacity=*/24, /*rows=*/2);
      // The text is the second row. Its prompt is padded, beside a longer one.
      for (int64_t first = 0, count = 4; first < std::ssize(text);
           first += std::exchange(count, 1)) {
        const int64_t width = count == 1 ? 1 : 9;
        Ids both(2 * width, first + 1);
        std::copy_n(text.begin() + first, count, both.end() - count);
        const DTensor ids =
            FromVector(world, serving.mesh, {2, width}, Job::RowPlacements(serving.mesh), both);
        const DTensor all = model(ids, nn::Arguments(cache.Append(ids, {{0, width}, {1, count}})));
        const std::vector<float> logits = Slice(Slice(all, 0, 1), 1, -count).ToVector<float>();
        testing::Expect(
            std::equal(logits.begin(), logits.end(), trained.begin() + first * all.size(2)),
            fmt::format("position {} on {}", first, mesh));
      }
    });
  }
}

}  // namespace
}  // namespace weft
