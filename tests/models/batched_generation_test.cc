#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <random>
#include <set>

#include "weft/comm/launch.h"
#include "weft/dtensor/scopes.h"
#include "weft/models/generate.h"
#include "weft/models/training/trainer.h"
#include "weft/tests/models/answers.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using testing::Expect;
using testing::ExpectEq;
using Ids = std::vector<int64_t>;
using Texts = std::vector<Ids>;

// The prompts, or the 8 greedy tokens that transformers gives each of them alone with a model.
Texts Recorded(const std::string& key) { return testing::ModelAnswers("batches").Get<Texts>(key); }

Texts IdsOf(const std::vector<Completion>& completions) {
  Texts ids;
  for (const Completion& completion : completions) ids.push_back(completion.ids);
  return ids;
}

void WithModel(const std::string& name, const std::string& axes,
               const std::function<void(World&, LanguageModel&, const DeviceMesh&)>& body) {
  CAPTURE(name, axes);
  const Job job = {.mesh = DeviceMesh::Parse(axes), .inference = true};
  const LaunchOptions options = {
      .ranks = job.mesh.size(), .device = testing::TestDevice(), .strict = true};
  REQUIRE_NOTHROW(Launch(options, [&](World& world) {
    LanguageModel model(ModelConfig::Load("tests/data/" + name));
    BuildStages(world, job, model, model.Recipe());
    model.LoadWeights("tests/data/" + name);
    body(world, model, job.mesh);
  }));
}

TEST_CASE("each prompt of a batch gets the tokens that transformers gives it alone", "[devices]") {
  const testing::OnEachDevice each_device;
  const Texts prompts = Recorded("prompts");
  std::mt19937 random(1);
  for (const char* name : {"tiny_gpt2", "tiny_llama", "tiny_mistral", "tiny_qwen2", "tiny_qwen3",
                           "tiny_gemma3", "tiny_mixtral", "tiny_qwen3_moe"}) {
    for (const char* axes : {"tp=1", "dp=2,tp=2", "pp=3", "tp=4,pp=2", "dp=3,pp=2", "fsdp=2,dp=2",
                             "ep=4", "cp=2,ep=2,tp=2"}) {
      // These end tokens stop some prompts early, so rows come free at different times.
      Texts expected = Recorded(name);
      GenerateOptions options = {.tokens = 8, .chunk = 1 + static_cast<int64_t>(random() % 40)};
      for (int i = 0; i < 3; ++i) {
        options.end_tokens.push_back(expected[random() % expected.size()][random() % 8]);
      }
      for (Ids& ids : expected) {
        const auto end = std::ranges::find_first_of(ids, options.end_tokens);
        if (end != ids.end()) ids.erase(end + 1, ids.end());
      }
      const BatchOptions batch = {.rows = 1 + static_cast<int64_t>(random() % 13)};
      CAPTURE(options.chunk, options.end_tokens, batch.rows);
      WithModel(name, axes, [&](World&, LanguageModel& model, const DeviceMesh& mesh) {
        Expect(IdsOf(GenerateBatch(model, mesh, prompts, options, batch)) == expected);
      });
    }
  }
}

TEST_CASE("a repetition penalty gives transformers' tokens") {
  WithModel("tiny_qwen3", "dp=2,tp=2", [](World&, LanguageModel& model, const DeviceMesh& mesh) {
    const GenerateOptions options = {.tokens = 8, .sampling = {.repetition_penalty = 1.3}};
    Expect(IdsOf(GenerateBatch(model, mesh, Recorded("prompts"), options)) ==
           Recorded("penalized"));
  });
}

TEST_CASE("a prompt's sample depends on the seed and its index, and not on the batch or the mesh") {
  const auto sample = [](const char* axes, int64_t rows, uint64_t seed, const Texts& prompts) {
    Texts result;
    WithModel("tiny_llama", axes, [&](World& world, LanguageModel& model, const DeviceMesh& mesh) {
      const GenerateOptions options = {.tokens = 6, .sampling = {0.9, 40, 0.9}, .seed = seed};
      const std::vector<Completion> all =
          GenerateBatch(model, mesh, prompts, options, {.rows = rows});
      const Texts ids = IdsOf(all);
      Expect(Generate(model, mesh, prompts[0], options) == ids[0]);
      if (world.rank() == 0) result = ids;
    });
    return result;
  };
  Texts prompts(7, {9, 8});
  const Texts alone = sample("tp=1", 1, 5, prompts);
  CHECK(std::set(alone.begin(), alone.end()).size() == 7);
  CHECK(sample("tp=1", 7, 5, prompts) == alone);
  CHECK(sample("pp=2,dp=2,tp=2", 5, 5, prompts) == alone);
  for (const Ids& ids : sample("tp=1", 7, 6, prompts)) CHECK(std::ranges::count(alone, ids) == 0);
  prompts[2] = {1, 2, 3, 4};
  CHECK(sample("dp=3", 2, 5, prompts)[6] == alone[6]);
}

TEST_CASE("a finished prompt's row goes to the next while the other rows go on") {
  const Texts prompts = Recorded("prompts"), expected = Recorded("tiny_llama");
  WithModel("tiny_llama", "tp=1", [&](World&, LanguageModel& model, const DeviceMesh& mesh) {
    KeyValueCache cache(30, 2);
    Ids order, rows(3);
    GenerateBatch(model, mesh, {prompts[0], prompts[1], prompts[2]},
                  {.tokens = 4, .end_tokens = {expected[1][1]}},
                  {.cache = &cache, .on_token = [&](const NewToken& token) {
                     order.push_back(token.prompt);
                     rows[token.prompt] = token.row;
                   }});
    Expect(order == Ids{0, 1, 0, 1, 2, 0, 2, 0, 2, 2} && rows == Ids{0, 1, 1});
    ExpectEq(cache.length(1), std::ssize(prompts[2]) + 3);
  });
}

TEST_CASE("a pipeline has a group of rows at each stage") {
  WithModel("tiny_llama", "pp=3", [](World&, LanguageModel& model, const DeviceMesh& mesh) {
    // A row's length grows when its step enters the pipeline.
    KeyValueCache cache(12, 3);
    Ids answered(3), in_flight;
    const auto on_token = [&](const NewToken& token) {
      int64_t entered = 0;
      for (int64_t row = 0; row < 3; ++row) entered += cache.length(row) - answered[row];
      in_flight.push_back(entered);
      ++answered[token.row];
    };
    GenerateBatch(model, mesh, Texts(3, {7}), {.tokens = 10},
                  {.cache = &cache, .on_token = on_token});
    Expect(
        std::all_of(in_flight.begin() + 3, in_flight.end() - 2, [](int64_t n) { return n == 3; }));
  });
}

TEST_CASE("steady decoding plans nothing, also while rows finish") {
  const Texts prompts = Recorded("prompts"), expected = Recorded("tiny_gemma3");
  WithModel("tiny_gemma3", "pp=2,dp=2,tp=2",
            [&](World& world, LanguageModel& model, const DeviceMesh& mesh) {
              Ids misses;
              const auto on_token = [&](const NewToken& token) {
                if (token.prompt == 1) misses.push_back(GetPlanCacheStats(world).misses);
              };
              const auto all =
                  GenerateBatch(model, mesh, prompts, {.tokens = 8, .end_tokens = {expected[0][5]}},
                                {.on_token = on_token});
              Expect(all[0].ended && misses.size() == 8);
              ExpectEq(GetPlanCacheStats(world).misses, misses[2]);
            });
}

// Returns the most bytes that a generation needs on rank 0, beside the weights and the cache.
int64_t WorkingBytes(const char* axes, const Texts& prompts, int64_t* cache_bytes = nullptr) {
  int64_t bytes = 0;
  WithModel("tiny_llama", axes, [&](World& world, LanguageModel& model, const DeviceMesh& mesh) {
    const int64_t weights = world.device().memory().live_bytes;
    KeyValueCache cache(128, std::ssize(prompts));
    world.device().ResetPeak();
    GenerateBatch(model, mesh, prompts, {.tokens = 1, .chunk = 16}, {.cache = &cache});
    if (world.rank() != 0) return;
    const auto memory = world.device().memory();
    bytes = memory.peak_bytes - memory.live_bytes;
    if (cache_bytes != nullptr) *cache_bytes = memory.live_bytes - weights;
  });
  return bytes;
}

TEST_CASE("a long prompt needs no more working memory than a chunk, and dp splits the cache") {
  CHECK(WorkingBytes("tp=1", {Ids(128, 7)}) == WorkingBytes("tp=1", {Ids(32, 7)}));
  int64_t bytes = 0;
  WorkingBytes("dp=2", Texts(6, {7}), &bytes);
  // There are keys and values for 4 blocks, 3 rows, 128 positions and 3 heads of 4 floats.
  constexpr int64_t kHalf = int64_t{2} * 4 * 3 * 128 * 3 * 4 * 4;
  CHECK((bytes >= kHalf && bytes < kHalf + 1024));
}

TEST_CASE("a Trainer's model generates in batches between steps, which stay as they were") {
  const Texts prompts = Recorded("prompts"), expected = Recorded("tiny_gemma3");
  ModelConfig config = ModelConfig::Load("tests/data/tiny_gemma3");
  config.SetDropout(0.2);
  const auto run = [&](const char* axes, ScheduleKind schedule, bool generate) {
    const DeviceMesh mesh = DeviceMesh::Parse(axes);
    std::pair<double, Texts> result;
    Launch({.ranks = mesh.size(), .strict = true}, [&](World& world) {
      Trainer trainer(world, mesh, config,
                      {.batch = 4,
                       .sequence = 8,
                       .rate = {.peak = 1e-2},
                       .sequence_parallel = true,
                       .schedule = schedule});
      trainer.model().LoadWeights("tests/data/tiny_gemma3");
      const auto tokens = [&] {
        return IdsOf(
            GenerateBatch(trainer.model(), mesh, prompts, {.tokens = 8, .chunk = 7}, {.rows = 6}));
      };
      const RowSource rows = [&](int64_t row) { return std::span(prompts[2]).subspan(row, 9); };
      if (generate) Expect(tokens() == expected);
      trainer.Step(rows);
      const Texts between = generate ? tokens() : Texts();
      const double loss = trainer.Step(rows).loss;
      if (world.rank() == 0) result = {loss, between};
    });
    return result;
  };
  const Texts after_a_step = run("dp=1", ScheduleKind::kGPipe, true).second;
  CHECK(after_a_step != expected);
  for (const ScheduleKind schedule : {ScheduleKind::kGPipe, ScheduleKind::kZeroBubbleV}) {
    const auto [loss, tokens] = run("pp=2,fsdp=2,tp=2", schedule, true);
    CHECK(tokens == after_a_step);
    CHECK(loss == run("pp=2,fsdp=2,tp=2", schedule, false).first);
  }
}

TEST_CASE("a bad prompt or cache is named before any work, and the model stays usable") {
  WithModel("tiny_gpt2", "dp=2", [](World& world, LanguageModel& model, const DeviceMesh& mesh) {
    const auto refuses = [&](const Texts& prompts, const BatchOptions& batch, const char* text) {
      testing::ExpectError([&] { GenerateBatch(model, mesh, prompts, {.tokens = 3}, batch); },
                           {text});
    };
    KeyValueCache odd(10, 3), small(3, 2);
    refuses({{1}, {}}, {}, "prompts[1]: the prompt is empty");
    refuses({{1}, {2}, Ids(63, 1)}, {}, "prompts[2]: the prompt has 63 tokens");
    refuses({{1}}, {.rows = 0}, "1 row or more");
    refuses({{1}}, {.cache = &odd}, "3 rows");
    refuses({{1}, {2, 3}}, {.cache = &small}, "prompts[1] and its new tokens need 4");
    ExpectEq(world.traffic().collectives, 0);
    Expect(GenerateBatch(model, mesh, {}, {}).empty());
    Expect(IdsOf(GenerateBatch(model, mesh, {{1}, {2}}, {.tokens = 0})) == Texts(2));
  });
}

}  // namespace
}  // namespace weft
