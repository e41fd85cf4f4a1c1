// Usage: llama_benchmark cuda|cpu
// Times attention, a training step and a decoded token of Llamas with random bf16 weights, and
// prints the seconds as JSON. tools/peers/torch_llama_timings.py times the same work in PyTorch. On
// a CPU all sizes are tiny, which only shows that the program works.

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/comm/launch.h"
#include "weft/comm/stopwatch.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/io/json.h"
#include "weft/models/generate.h"
#include "weft/models/training/trainer.h"

namespace weft::bench {
namespace {

// Returns the seconds of the best of several calls, after a warm-up.
double Best(World& world, int calls, const std::function<void()>& work) {
  double best = INFINITY;
  for (int round = 0; round < 4; ++round) {
    world.device().Synchronize();
    const internal::Stopwatch watch;
    for (int i = 0; i < calls; ++i) work();
    world.device().Synchronize();
    if (round > 0) best = std::min(best, watch.seconds() / calls);
  }
  return best;
}

class Timings {
 public:
  explicit Timings(World& world)
      : world_(world), shrink_(world.default_device() == DeviceKind::kCuda ? 1 : 32) {}

  internal::Json Take() && {
    for (const int64_t tokens : {2048, 8192}) {
      TimeAttention(tokens);
      TimeTraining(tokens);
    }
    TimeDecoding();
    return std::move(json_);
  }

 private:
  // Returns Llama 3's config, with the given sizes. The 1B model has a tied head.
  ModelConfig Llama(int64_t width, int64_t mlp_width, int64_t blocks, bool tied) const {
    return ModelConfig::Parse(fmt::format(
        R"({{"model_type": "llama", "vocab_size": {}, "max_position_embeddings": 16384,
        "hidden_size": {}, "intermediate_size": {}, "num_hidden_layers": {},
        "num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": {}}})",
        128256 / shrink_, width / shrink_, mlp_width / shrink_, shrink_ > 1 ? 1 : blocks, tied));
  }

  // These are the heads of the 8B model.
  void TimeAttention(int64_t tokens) {
    const auto draw = [&](const Shape& heads) {
      const Shape shape = heads.Inserting(0, tokens / shrink_).Inserting(0, 1);
      return Randn(world_, mesh_, shape, {Replicate()}, DType::kBF16).RequireGrad();
    };
    const DTensor query = draw({8, 4, 128}), key = draw({8, 128}), value = draw({8, 128});
    const auto attend = [&] { return Attention(query, key, value, {.causal = true}); };
    json_.Set(fmt::format("attention_{}", tokens), Best(world_, 10, attend));
    json_.Set(fmt::format("attention_and_backward_{}", tokens), Best(world_, 10, [&] {
                attend().Backward(query.Detach());
                for (const DTensor& leaf : {query, key, value}) leaf.SetGrad({});
              }));
  }

  // A step has 8,192 tokens, whatever the length of its rows.
  void TimeTraining(int64_t tokens) {
    Trainer trainer(world_, mesh_, Llama(2048, 8192, 16, /*tied=*/true),
                    {.batch = 8192 / tokens,
                     .sequence = tokens / shrink_,
                     .dtype = DType::kBF16,
                     .rate = {.peak = 1e-4},
                     .clip = 0});
    trainer.model().Initialize();
    std::vector<int64_t> row(tokens / shrink_ + 1);
    for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = i * 7919 % (128256 / shrink_);
    const RowSource rows = [&](int64_t) { return std::span<const int64_t>(row); };
    json_.Set(fmt::format("train_{}", tokens), Best(world_, 2, [&] { trainer.Step(rows); }));
  }

  void TimeDecoding() {
    constexpr int kWarmTokens = 4, kTimedTokens = 32;
    const ModelConfig config = Llama(4096, 14336, 32, /*tied=*/false);
    LanguageModel model(config);
    BuildStages(world_, {mesh_, {.dtype = DType::kBF16}, /*inference=*/true}, model,
                model.Recipe());
    model.Initialize();
    // A token reads every weight but the embedding's, and the cache.
    int64_t weights = -config.vocabulary * config.width;
    for (const nn::Parameter* parameter : model.Parameters())
      weights += parameter->shape().product();
    for (const int64_t tokens : {2048, 8192}) {
      const internal::Stopwatch watch;
      std::vector<double> times;
      Generate(model, mesh_, std::vector<int64_t>(tokens / shrink_, 1),
               {.tokens = kWarmTokens + kTimedTokens + 1,
                .on_token = [&](int64_t) { times.push_back(watch.seconds()); }});
      const int64_t cache =
          2 * config.blocks * config.kv_heads * config.head_dim * tokens / shrink_;
      json_
          .Set(fmt::format("decode_{}", tokens), (times.back() - times[kWarmTokens]) / kTimedTokens)
          .Set(fmt::format("decode_bytes_{}", tokens), 2 * (weights + cache));
    }
  }

  World& world_;
  int64_t shrink_;
  DeviceMesh mesh_ = {{"dp", 1}};
  internal::Json json_ = internal::Json::Object();
};

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) try {
  const std::string_view device = argc == 2 ? argv[1] : "";
  if (device != "cuda" && device != "cpu") weft::Fail("usage: llama_benchmark cuda|cpu");
  weft::Launch({.device = device == "cuda" ? weft::DeviceKind::kCuda : weft::DeviceKind::kCpu},
               [](weft::World& world) { fmt::print("{}\n", weft::bench::Timings(world).Take()); });
  return 0;
} catch (const weft::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
