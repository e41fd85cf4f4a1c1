#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <map>
#include <set>

#include "weft/comm/launch.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/models/generate.h"
#include "weft/tests/models/answers.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using internal::Json;
using testing::Expect;
using testing::ExpectEq;
using Ids = std::vector<int64_t>;

constexpr const char* kModels[] = {"tiny_gpt2",    "tiny_llama",    "untied_gpt2", "biased_llama",
                                   "tiny_mistral", "tiny_qwen2",    "tiny_qwen3",  "tiny_gemma3",
                                   "tiny_mixtral", "tiny_qwen3_moe"};
constexpr const char* kFamilies[] = {"tiny_gpt2", "tiny_llama"};

struct Case {
  std::string model, mesh;
  bool sequence_parallel = false;
  DType dtype = DType::kF32;
  uint64_t seed = 0;
};

// Loads the model on every rank of the mesh and calls `body`.
void WithModel(const Case& test,
               const std::function<void(World&, LanguageModel&, const DeviceMesh&)>& body) {
  CAPTURE(test.model, test.mesh, test.sequence_parallel);
  const std::string folder = "tests/data/" + test.model;
  const ModelConfig config = ModelConfig::Load(folder);
  const DeviceMesh mesh = DeviceMesh::Parse(test.mesh);
  std::vector<DeviceMesh> stages = {mesh};
  if (const std::optional<int> pp = mesh.FindAxis("pp")) {
    stages.clear();
    for (int i = 0; i < mesh.size(*pp); ++i) stages.push_back(mesh.Select("pp", i));
  }
  REQUIRE_NOTHROW(Launch(
      {.ranks = mesh.size(), .device = testing::TestDevice(), .seed = test.seed, .strict = true},
      [&](World& world) {
        LanguageModel model(config, test.dtype);
        model.BindStages(world, stages);
        if (mesh.FindAxis("tp")) model.Parallelize("tp", test.sequence_parallel);
        model.LoadWeights(folder);
        body(world, model, mesh);
      }));
}

void ExpectAnswers(LanguageModel& model, const DeviceMesh& mesh, const Json& answers) {
  const Ids prompt = answers.Get<Ids>("prompt_ids"), expected = answers.Get<Ids>("ids");
  GenerateOptions options = {.tokens = std::ssize(expected)};
  Expect(Generate(model, mesh, prompt, options) == expected, "the greedy ids");
  options.tokens = 1;
  options.on_prompt_logits = [&](const DTensor& logits) {
    if (logits.has_local()) testing::ExpectLogits(logits.ToVector<float>(), answers, 5e-5);
  };
  ExpectEq(Generate(model, mesh, prompt, options).at(0), expected[0]);
}

// The recorded batch of 3 by 7 tokens, split over dp if the mesh has it.
DTensor Loss(World& world, LanguageModel& model, const DeviceMesh& mesh, const Json& answers) {
  Placements rows(mesh.ndim(), Replicate());
  if (const std::optional<int> dp = mesh.FindAxis("dp")) rows[*dp] = Shard(0);
  const DTensor logits = model(FromVector(world, mesh, {3, 7}, rows, answers.Get<Ids>("inputs")));
  return CrossEntropy(logits, FromVector(world, mesh, {3, 7}, rows, answers.Get<Ids>("targets")),
                      {.dim = -1});
}

void ExpectNear(double actual, double expected, std::string_view what) {
  Expect(std::abs(actual - expected) <= 1e-4 * std::abs(expected) + 1e-7,
         fmt::format("{} is {}, not {}", what, actual, expected));
}

TEST_CASE("every mesh generates what transformers does", "[devices]") {
  const testing::OnEachDevice each_device;
  for (const char* name : kModels) {
    const Json answers = testing::ModelAnswers(name);
    for (const Case& test : std::vector<Case>{{name, "tp=1"},
                                              {name, "tp=2"},
                                              {name, "tp=3", true},
                                              {name, "tp=5"},
                                              {name, "tp=2,dp=2", false, DType::kF64},
                                              {name, "pp=3"},
                                              {name, "tp=2,pp=2"}}) {
      WithModel(test, [&](World&, LanguageModel& model, const DeviceMesh& mesh) {
        ExpectEq(model.ParameterCount(), answers.Get<int64_t>("parameters"));
        ExpectAnswers(model, mesh, answers);
      });
    }
  }
}

TEST_CASE("generation stays right when every hash collides") {
  for (const char* name : kFamilies) {
    WithModel({name, "tp=2"}, [&](World& world, LanguageModel& model, const DeviceMesh& mesh) {
      internal::Context::Of(world).plans.IgnoreHashes();
      ExpectAnswers(model, mesh, testing::ModelAnswers(name));
    });
  }
}

TEST_CASE(
    "a token takes two all-reduces a block, gathers no weights or logits, and plans nothing") {
  for (const char* name : kFamilies) {
    WithModel({name, "tp=2"}, [&](World& world, LanguageModel& model, const DeviceMesh& mesh) {
      ExpectEq(world.traffic().collectives, 0);
      const ModelConfig& config = model.config();
      std::vector<Traffic> traffic;
      std::vector<int64_t> misses;
      Generate(model, mesh, {5, 6, 7}, {.tokens = 8, .on_token = [&](int64_t) {
                                          traffic.push_back(world.traffic());
                                          misses.push_back(GetPlanCacheStats(world).misses);
                                        }});
      ExpectEq(misses.back(), misses[1]);
      // The embedding adds one, and the largest logit's value and place are exchanged.
      const int64_t sums = 2 * config.blocks + 1;
      ExpectEq(traffic[7].collectives - traffic[6].collectives, sums + 2);
      Expect(traffic[7].elements_received - traffic[6].elements_received <=
             sums * config.width + 4);
    });
  }
}

TEST_CASE("every mesh gives transformers' loss and gradients, with no implicit traffic",
          "[devices]") {
  const testing::OnEachDevice each_device;
  for (const char* name : kModels) {
    const Json answers = testing::ModelAnswers(name);
    for (const Case& test : std::vector<Case>{
             {name, "tp=1"}, {name, "tp=4"}, {name, "tp=2", true}, {name, "dp=2,tp=3", true}}) {
      WithModel(test, [&](World& world, LanguageModel& model, const DeviceMesh& mesh) {
        model.Eval();
        model.blocks()[0]->SetRecompute();
        {
          const StrictScope strict(world);
          const DTensor loss = Loss(world, model, mesh, answers);
          loss.Backward();
          ExpectNear(loss.Item(), answers.Get<double>("loss"), "the loss");
        }
        const std::vector<FileTensor> tensors = model.FileTensors();
        ExpectEq(tensors.size(), answers["grad_norms"].size());
        const std::vector<nn::Parameter*> parameters = model.Parameters();
        for (const FileTensor& tensor : tensors) {
          DTensor grad = (*std::ranges::find(parameters, tensor.parameter, &nn::Parameter::name))
                             ->value()
                             .grad();
          if (tensor.expert) grad = Select(grad, 0, *tensor.expert);
          ExpectNear(Norm(grad).Item(), answers["grad_norms"].Get<double>(tensor.name),
                     tensor.name);
        }
      });
    }
  }
}

TEST_CASE("a block trains with four all-reduces, or with ten halves when split by position") {
  for (const char* name : kFamilies) {
    for (const bool by_position : {false, true}) {
      WithModel({name, "tp=2", by_position}, [&](World& world, LanguageModel& model,
                                                 const DeviceMesh& mesh) {
        const StrictScope strict(world);
        const Shape shape = {3, 8, model.config().width};
        const Placement layout = by_position ? Placement(Shard(1)) : Replicate();
        const DTensor x = Randn(world, mesh, shape, {layout}).RequireGrad();
        (*model.blocks()[1])(x).Backward(x.Detach());
        ExpectEq(x.grad().placements()[0], layout);
        ExpectEq(world.traffic().collectives, by_position ? 10 : 4);
        ExpectEq(world.traffic().elements_received, (by_position ? 5 : 4) * shape.product());
      });
    }
  }
}

TEST_CASE("a seed gives the same first weights and the same dropout on every mesh") {
  for (const char* name : kFamilies) {
    const Json answers = testing::ModelAnswers(name);
    ModelConfig config = ModelConfig::Load(std::string("tests/data/") + name);
    config.init_deviation = 0.5;
    config.SetDropout(0.3);
    Launch({.ranks = 4}, [&](World& world) {
      const auto loss_on = [&](const DeviceMesh& mesh, bool training) {
        LanguageModel model(config);
        model.Bind(world, mesh);
        model.Parallelize("tp", mesh.ndim() == 2);
        model.Initialize();
        model.Train(training);
        SetRandomPosition(world, {.step = 3});
        return Loss(world, model, mesh, answers).Item();
      };
      const DeviceMesh alone({{"tp", 1}}, {world.rank()});
      const double expected = loss_on(alone, true);
      Expect(std::abs(loss_on(alone, false) - expected) > 1e-2, "dropout changes the loss");
      ExpectNear(loss_on(DeviceMesh::Parse("tp=4"), true), expected, "the loss");
      ExpectNear(loss_on(DeviceMesh::Parse("tp=2,dp=2"), true), expected, "the loss");
    });
  }
}

TEST_CASE("sampling depends on the seed and not on the mesh") {
  std::map<uint64_t, std::set<Ids>> results;
  for (const uint64_t seed : {1, 2}) {
    for (const char* mesh_text : {"tp=1", "tp=4", "pp=2,tp=2"}) {
      WithModel({.model = "tiny_llama", .mesh = mesh_text, .seed = seed},
                [&](World& world, LanguageModel& model, const DeviceMesh& mesh) {
                  const Ids ids =
                      Generate(model, mesh, {9}, {.tokens = 8, .sampling = {0.9, 40, 0.9}});
                  if (world.rank() == 0) results[seed].insert(ids);
                });
    }
    CHECK(results[seed].size() == 1);
  }
  CHECK(results[1] != results[2]);
}

TEST_CASE("temperature, top-k and top-p give each token its share") {
  const std::vector<float> logits = {std::log(0.2F), std::log(0.4F), std::log(0.1F),
                                     std::log(0.3F)};
  const auto counts = [&](const Sampling& sampling, int draws) {
    std::vector<int> drawn(logits.size());
    for (int i = 0; i < draws; ++i)
      ++drawn.at(internal::Sample(logits, sampling, (i + 0.5) / draws).value());
    return drawn;
  };
  CHECK(counts({1}, 10) == std::vector{2, 4, 1, 3});
  CHECK(counts({0.5}, 30) == std::vector{4, 16, 1, 9});
  CHECK(counts({1, 2}, 7) == std::vector{0, 4, 0, 3});
  CHECK(counts({1, 99, 0.75}, 9) == std::vector{2, 4, 0, 3});
  CHECK(counts({1, 3, 0.75}, 7) == std::vector{0, 4, 0, 3});
  CHECK(counts({1, 0, 1e-30}, 3) == std::vector{0, 3, 0, 0});
  CHECK(counts({1e-300}, 3) == std::vector{0, 3, 0, 0});
  CHECK_FALSE(internal::Sample(std::vector{1.0F, NAN}, {1}, 0.5).has_value());
}

TEST_CASE("generation stops at an end token, and can fill the whole context") {
  const Json answers = testing::ModelAnswers("tiny_gpt2");
  WithModel({"tiny_gpt2", "tp=2"}, [&](World&, LanguageModel& model, const DeviceMesh& mesh) {
    const Ids expected = answers.Get<Ids>("ids");
    Expect(Generate(model, mesh, answers.Get<Ids>("prompt_ids"), {.end_tokens = {expected[1]}}) ==
           Ids{expected[0], expected[1]});
    Expect(model.training());
    const Ids long_prompt(62, 7);
    ExpectEq(Generate(model, mesh, long_prompt, {.tokens = 3}).size(), size_t{3});
    testing::ExpectError([&] { Generate(model, mesh, long_prompt, {.tokens = 4}); },
                         {"62 tokens", "64", "room for 3"});
    testing::ExpectError([&] { Generate(model, mesh, {331}, {}); }, {"331", "vocabulary"});
  });
}

TEST_CASE("a model runs after its shapes were worked out without values") {
  for (const char* name : kFamilies) {
    const Json answers = testing::ModelAnswers(name);
    WithModel({name, "tp=2"}, [&](World& world, LanguageModel& model, const DeviceMesh& mesh) {
      {
        const internal::SpecsOnlyScope specs_only(internal::Context::Of(world));
        Expect(!Loss(world, model, mesh, answers).has_local());
      }
      ExpectAnswers(model, mesh, answers);
    });
  }
}

}  // namespace
}  // namespace weft
