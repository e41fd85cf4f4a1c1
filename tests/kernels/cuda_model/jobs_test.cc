// Whole jobs through the CUDA device, against the CPU's answers.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "weft/base/error.h"
#include "weft/models/generate.h"
#include "weft/models/training/trainer.h"
#include "weft/tests/kernels/cuda_model/cuda_model.h"
#include "weft/tests/models/own/small_model.h"

namespace weft::testing {
namespace {

using Fault = CudaModelOptions::Fault;
using Launcher = std::function<void(const LaunchOptions&, const std::function<void(World&)>&)>;

constexpr char kLlama[] = R"({"model_type": "llama", "vocab_size": 41, "hidden_size": 16,
  "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 8,
  "num_key_value_heads": 2, "max_position_embeddings": 32, "initializer_range": 0.3,
  "tie_word_embeddings": true})";
constexpr char kGpt2[] = R"({"model_type": "gpt2", "vocab_size": 41, "n_positions": 32,
  "n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.3})";
constexpr char kMixtral[] = R"({"model_type": "mixtral", "vocab_size": 41, "hidden_size": 16,
  "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 8,
  "num_key_value_heads": 2, "num_local_experts": 5, "initializer_range": 0.3})";

struct Outcome {
  std::vector<double> figures;  // Each step's loss and gradient norm.
  std::vector<int64_t> tokens;
};

struct Run {
  const char* config = kLlama;
  DeviceMesh mesh = {{"dp", 1}};
  DType dtype = DType::kF32, reduce_dtype = DType::kF32;
  int64_t tokens = 6;
  Sampling sampling;
  int64_t sequence = 10;
  bool exact = false;

  // Trains for two steps, and then generates with the same model.
  Outcome On(const Launcher& launch) const {
    Outcome outcome;
    launch({.ranks = mesh.size(), .timeout_seconds = 120, .exact = exact}, [&](World& world) {
      Trainer trainer(world, mesh, ModelConfig::Parse(config),
                      {.batch = 4,
                       .sequence = sequence,
                       .dtype = dtype,
                       .rate = {.peak = 1e-3},
                       .microbatches = 2,
                       .reduce_dtype = reduce_dtype});
      trainer.model().Initialize();
      std::vector<int64_t> row(sequence + 1);
      Outcome own;
      for (int step = 0; step < 2; ++step) {
        const StepResult result = trainer.Step([&](int64_t number) {
          for (int64_t i = 0; i <= sequence; ++i) row[i] = (7 * number + i * i + step) % 41;
          return std::span<const int64_t>(row);
        });
        own.figures.insert(own.figures.end(), {result.loss, result.grad_norm});
      }
      own.tokens = Generate(trainer.model(), mesh, {3, 1, 4, 1, 5},
                            {.tokens = tokens, .sampling = sampling});
      if (world.rank() == 0) outcome = own;
    });
    return outcome;
  }

  Outcome OnOneCpu() const {
    Run alone = *this;
    alone.mesh = {{"dp", 1}};
    alone.reduce_dtype = DType::kF32;
    return alone.On(Launch);
  }
};

bool Agree(const Outcome& a, const Outcome& b, double tolerance) {
  return std::ranges::equal(a.figures, b.figures,
                            [&](double x, double y) { return std::abs(x / y - 1) < tolerance; });
}

TEST_CASE("in exact mode, four modelled GPUs give the bits of one") {
  const bool routed = GENERATE(false, true);
  Run run = {.config = routed ? kMixtral : kGpt2, .tokens = 2, .sequence = 4, .exact = true};
  const Outcome on_cpu = run.OnOneCpu();
  const CudaModel model({.gpus = 4, .seed = 1});
  const Outcome alone = run.On(LaunchOnCudaModel);
  run.mesh = DeviceMesh::Parse(routed ? "ep=2,cp=2" : "fsdp=2,tp=2");
  const Outcome placed = run.On(LaunchOnCudaModel);
  CHECK(placed.figures == alone.figures);
  CHECK(placed.tokens == on_cpu.tokens);
  CHECK(Agree(placed, on_cpu, 1e-4));
}

TEST_CASE("a model trains and generates on eight modelled GPUs as on one CPU") {
  const bool sharded = GENERATE(true, false);
  const Run run = {.config = GENERATE(kLlama, kGpt2),
                   .mesh = {{"pp", 2}, {sharded ? "fsdp" : "dp", 2}, {"tp", 2}}};
  const Outcome expected = run.OnOneCpu();
  const CudaModel model({.gpus = 8, .seed = 1});
  const Outcome actual = run.On(LaunchOnCudaModel);
  CAPTURE(actual.figures, expected.figures);
  CHECK(Agree(actual, expected, 1e-5));
  CHECK(actual.tokens == expected.tokens);
  // Of five decoding steps, each rank runs the first, and launches the others as one graph each.
  // A graph would keep sharded parameters whole, so they get none.
  CHECK(CudaModel::counts().captures == (sharded ? 0 : 8));
  CHECK(CudaModel::counts().graph_launches == (sharded ? 0 : 8 * 4));
  CHECK(CudaModel::live_bytes() == 0);
}

TEST_CASE("a sparse table and each kind of optimizer train on modelled GPUs as on one CPU") {
  const std::string optimizer = GENERATE("sgd", "adagrad", "muon");
  const auto train = [&](const Launcher& launch, const Job& job) {
    Outcome outcome;
    launch({.ranks = job.mesh.size(), .timeout_seconds = 120}, [&](World& world) {
      const auto model = SmallModel(/*sparse=*/true);
      TrainingLoop loop(world, job, *model, SmallRecipe(optimizer, *model));
      const auto note = [&](int64_t, const StepResult& result) {
        if (world.rank() == 0) outcome.figures.push_back(result.loss);
      };
      loop.Run(SmallBatches(), {.steps = 3, .on_step = note});
    });
    return outcome;
  };
  const Outcome expected = train(Launch, SmallJob("dp=1", DType::kF32));
  const CudaModel model({.gpus = 4, .seed = 3});
  CHECK(Agree(train(LaunchOnCudaModel, SmallJob("fsdp=2,tp=2", DType::kF32)), expected, 1e-5));
  CHECK(CudaModel::live_bytes() == 0);
}

TEST_CASE("bf16 trains through the libraries, with sums in either dtype") {
  const Run run = {.mesh = {{"dp", 2}, {"tp", 2}},
                   .dtype = DType::kBF16,
                   .reduce_dtype = GENERATE(DType::kF32, DType::kBF16),
                   .tokens = 0};
  const Outcome expected = run.OnOneCpu();
  const CudaModel model({.gpus = 4, .seed = 2});
  const Outcome actual = run.On(LaunchOnCudaModel);
  CAPTURE(actual.figures, expected.figures);
  CHECK(Agree(actual, expected, 0x1p-6));
  CHECK(CudaModel::counts().attentions > 0);
}

TEST_CASE("experts and split positions train on modelled GPUs, and experts are never captured") {
  const Run run = {.config = kMixtral, .mesh = {{"ep", 2}, {"cp", 2}, {"tp", 2}}};
  const Outcome expected = run.OnOneCpu();
  const CudaModel model({.gpus = 8, .seed = 5});
  const Outcome actual = run.On(LaunchOnCudaModel);
  CAPTURE(actual.figures, expected.figures);
  CHECK(Agree(actual, expected, 1e-5));
  CHECK(actual.tokens == expected.tokens);
  CHECK(CudaModel::counts().captures == 0);
}

TEST_CASE("parts of the keys go through the attention library") {
  const Run run = {.mesh = {{"cp", 3}}, .dtype = DType::kBF16, .tokens = 0, .sequence = 32};
  const Outcome expected = run.OnOneCpu();
  const CudaModel model({.gpus = 3, .seed = 6});
  const Outcome actual = run.On(LaunchOnCudaModel);
  CAPTURE(actual.figures, expected.figures);
  CHECK(Agree(actual, expected, 0x1p-6));
  CHECK(CudaModel::counts().attentions > 0);
}

TEST_CASE("sampling reads the logits that each replay leaves") {
  const Run run = {.mesh = {{"tp", 2}}, .sampling = {.temperature = 1}};
  const Outcome expected = run.OnOneCpu();
  const CudaModel model({.gpus = 2, .seed = 3});
  CHECK(run.On(LaunchOnCudaModel).tokens == expected.tokens);
  CHECK(CudaModel::counts().graph_launches == 2 * 4);
}

TEST_CASE("ranks that share one GPU need no NCCL, and capture nothing") {
  const Run run = {.mesh = {{"pp", 2}, {"tp", 2}}};
  const Outcome expected = run.OnOneCpu();
  const CudaModel model({.gpus = 1, .seed = 4});
  const Outcome actual = run.On(LaunchOnCudaModel);
  CHECK(Agree(actual, expected, 1e-5));
  CHECK(actual.tokens == expected.tokens);
  CHECK(CudaModel::counts().captures == 0);
}

TEST_CASE("taking out the waits of either stream spoils the answer") {
  const Run run = {.mesh = {{"fsdp", 2}}, .tokens = 0};
  const Outcome expected = run.OnOneCpu();
  const CudaModel model(
      {.gpus = 2, .fault = GENERATE(Fault::kComputeNeverWaits, Fault::kCommunicationNeverWaits)});
  bool right = false;
  try {
    right = Agree(run.On(LaunchOnCudaModel), expected, 1e-2);
  } catch (const std::logic_error& error) {
    CHECK_THAT(error.what(), Catch::Matchers::ContainsSubstring("changed before the stream"));
  }
  CHECK(!right);
}

TEST_CASE("each group of a batch replays its own graph, also after its rows change hands") {
  const auto tokens = [](const auto& launch, const DeviceMesh& mesh) {
    std::vector<std::vector<int64_t>> prompts, ids;
    for (int64_t i = 0; i < 11; ++i) prompts.emplace_back(1 + i * 5 % 7, 3 * i);
    launch({.ranks = mesh.size()}, [&](World& world) {
      LanguageModel llama(ModelConfig::Parse(kLlama));
      BuildStages(world, {.mesh = mesh, .inference = true}, llama, llama.Recipe());
      llama.Initialize();
      for (const Completion& one :
           GenerateBatch(llama, mesh, prompts, {.tokens = 5}, {.rows = 6})) {
        if (world.rank() == 0) ids.push_back(one.ids);
      }
    });
    return ids;
  };
  const auto expected = tokens(Launch, {{"dp", 1}});
  const CudaModel model({.gpus = 8, .seed = 3});
  CHECK(tokens(LaunchOnCudaModel, {{"pp", 2}, {"dp", 2}, {"tp", 2}}) == expected);
  CHECK(CudaModel::counts().captures == 8 * 2);
  CHECK(CudaModel::live_bytes() == 0);
}

TEST_CASE("a rank that fails while the others replay their graphs ends them all") {
  const CudaModel model({.gpus = 2});
  const DeviceMesh mesh = {{"tp", 2}};
  const int failing_token = GENERATE(2, 4);  // The third token is the one that is captured.
  const auto program = [&](World& world) {
    LanguageModel llama(ModelConfig::Parse(kLlama));
    BuildStages(world, {.mesh = mesh, .inference = true}, llama, llama.Recipe());
    llama.Initialize();
    GenerateOptions options = {.tokens = 8};
    options.on_token = [&, seen = 0](int64_t) mutable {
      if (++seen == failing_token && world.rank() == 1) FailRun("the reader has gone");
    };
    Generate(llama, mesh, {1, 2}, options);
  };
  CHECK_THROWS_WITH(LaunchOnCudaModel({.ranks = 2}, program),
                    Catch::Matchers::ContainsSubstring("the reader has gone"));
}

}  // namespace
}  // namespace weft::testing
