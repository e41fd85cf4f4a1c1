// Configs and weights that differ from the tiny models' in one thing that changes the answer.

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "weft/comm/launch.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/models/generate.h"
#include "weft/models/weight_files.h"
#include "weft/tests/models/answers.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using internal::Json;
using testing::Expect;
using Ids = std::vector<int64_t>;

// The gradient of the token embedding for the recorded batch of 3 by 7 tokens.
DTensor EmbeddingGradient(LanguageModel& model, const DeviceMesh& mesh, const Json& answers) {
  const auto batch = [&](const char* key) {
    return FromVector(model.world(), mesh, {3, 7}, {Shard(0), Replicate()}, answers.Get<Ids>(key));
  };
  model.Eval();
  const DTensor logits = model(batch("inputs"));
  CrossEntropy(logits, batch("targets"), {.dim = -1}).Backward();
  for (const nn::Parameter* parameter : model.Parameters()) {
    if (parameter->name() == "embedding.tokens.weight") return parameter->value().grad();
  }
  return {};
}

TEST_CASE(
    "keys of rope, windows and padding, and a stored head, give transformers' logits and "
    "gradients") {
  const Json variants = testing::ModelAnswers("variants");
  for (const Json::Member& variant : variants.members()) {
    const Json& answers = variant.second;
    const std::string folder = testing::VariantFolder(variant.first);
    const ModelConfig config = ConfigForWeights(ModelConfig::Load(folder), folder);
    for (const char* axes : {"dp=1,tp=1", "dp=2,tp=3"}) {
      CAPTURE(variant.first, axes);
      const DeviceMesh mesh = DeviceMesh::Parse(axes);
      CHECK_NOTHROW(Launch({.ranks = mesh.size()}, [&](World& world) {
        LanguageModel model(config);
        model.Bind(world, mesh);
        model.Parallelize("tp");
        model.LoadWeights(folder);
        testing::ExpectEq(model.ParameterCount(), answers.Get<int64_t>("parameters"));
        Generate(model, mesh, answers.Get<Ids>("prompt_ids"),
                 {.tokens = 1, .on_prompt_logits = [&](const DTensor& logits) {
                    testing::ExpectLogits(logits.ToVector<float>(), answers, 5e-5);
                  }});
        const double norm = Norm(EmbeddingGradient(model, mesh, answers)).Item();
        const double expected = answers["grad_norms"].members()[0].second.AsDouble();
        Expect(std::abs(norm - expected) <= 1e-4 * expected, fmt::format("a norm of {}", norm));
      }));
    }
  }
}

TEST_CASE("the padding row starts at 0, and the other rows start as without it") {
  const DeviceMesh mesh({{"tp", 3}});
  const auto first_rows = [&](std::optional<int64_t> padding) {
    ModelConfig config = ModelConfig::Load("tests/data/biased_llama");
    config.padding_token = padding;
    std::vector<float> result;
    Launch({.ranks = mesh.size()}, [&](World& world) {
      LanguageModel model(config);
      model.Bind(world, mesh);
      model.Parallelize("tp");
      model.Initialize();
      const std::vector<float> values = model.Parameters()[0]->value().ToVector<float>();
      if (world.rank() == 0) result = values;
    });
    return result;
  };
  std::vector<float> expected = first_rows(std::nullopt);
  REQUIRE(expected.size() == size_t{331} * 8);
  std::fill(expected.end() - 8, expected.end(), 0);
  CHECK(first_rows(-1) == expected);
}

TEST_CASE("a config's dtype is read under its old and its new key") {
  const auto dtype_of = [](const std::string& member) {
    return ModelConfig::Parse(R"({"model_type": "gpt2", "vocab_size": 5, "n_positions": 4,
        "n_embd": 2, "n_layer": 1, "n_head": 1, )" +
                              member + "}")
        .dtype;
  };
  CHECK(dtype_of(R"("torch_dtype": "bfloat16")") == DType::kBF16);
  CHECK(dtype_of(R"("dtype": "float16", "torch_dtype": "float32")") == DType::kF16);
  CHECK(!dtype_of(R"("dtype": "auto")"));
}

}  // namespace
}  // namespace weft
