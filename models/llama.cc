#include <algorithm>
#include <cmath>
#include <numbers>

#include "weft/dtensor/ops/creation.h"
#include "weft/models/architecture.h"

namespace weft::internal {
namespace {

nn::LinearOptions Projection(const ModelConfig& config, bool bias) {
  return {.bias = bias, .init = nn::Init::Normal(config.init_deviation)};
}

std::vector<double> Frequencies(const ModelConfig& config) {
  std::vector<double> frequencies;
  for (int64_t i = 0; i < config.head_dim; i += 2) {
    double frequency =
        std::pow(config.rope_theta, -static_cast<double>(i) / static_cast<double>(config.head_dim));
    if (const auto& scaling = config.rope_scaling) {
      const double turns =
          frequency * static_cast<double>(scaling->original_context) / (2 * std::numbers::pi);
      const double kept =
          std::clamp((turns - scaling->low_frequency_factor) /
                         (scaling->high_frequency_factor - scaling->low_frequency_factor),
                     0.0, 1.0);
      frequency *= kept + (1 - kept) / scaling->factor;
    }
    frequencies.push_back(frequency);
  }
  return frequencies;
}

class LlamaEmbedding : public nn::Sequential {
 public:
  explicit LlamaEmbedding(const ModelConfig& config) {
    Add<nn::Embedding>("tokens", config.vocabulary, config.width,
                       nn::Init::Normal(config.init_deviation), config.padding_token);
  }
};

class LlamaAttention : public nn::Module {
 public:
  LlamaAttention(const ModelConfig& config, std::shared_ptr<DecodeState> state, int64_t block)
      : state_(std::move(state)),
        block_(block),
        rate_(config.attention_dropout),
        frequencies_(Frequencies(config)) {
    const Shape width = {config.width};
    const Shape queries = {config.kv_heads, config.heads / config.kv_heads, config.head_dim};
    const Shape keys = {config.kv_heads, config.head_dim};
    const nn::LinearOptions options = Projection(config, config.attention_bias);
    query_ = &Add<nn::Linear>("query", width, queries, options);
    key_ = &Add<nn::Linear>("key", width, keys, options);
    value_ = &Add<nn::Linear>("value", width, keys, options);
    out_ = &Add<nn::Linear>("out", queries, width, options);
  }

 protected:
  Tensors Forward(const Tensors& inputs) override {
    const DTensor& x = Only(inputs);
    const DTensor query = Rotate((*query_)(x));
    const DTensor key = Rotate((*key_)(x));
    const DTensor value = (*value_)(x);
    return {
        (*out_)(state_->Attend(block_, query, key, value, {.dropout = training() ? rate_ : 0}))};
  }

 private:
  // The frequencies follow from the config, so they are no buffer for a checkpoint to hold.
  DTensor Rotate(const DTensor& x) {
    if (!table_.defined() || table_.mesh() != x.mesh() || table_.dtype() != Widened(x.dtype()) ||
        table_.spec().device() != x.spec().device() || table_.has_local() != x.has_local()) {
      const DTensor exact = FromVector(x.world(), x.mesh(), {std::ssize(frequencies_)},
                                       Placements(x.mesh().ndim(), Replicate()), frequencies_);
      table_ = MoveTo(Cast(exact, Widened(x.dtype())), x.spec().device());
    }
    return Rotary(x, table_, state_->position);
  }

  std::shared_ptr<DecodeState> state_;
  int64_t block_;
  double rate_;
  std::vector<double> frequencies_;
  DTensor table_;
  nn::Linear *query_, *key_, *value_, *out_;
};

class LlamaMlp : public nn::Module {
 public:
  LlamaMlp(const ModelConfig& config, const nn::LinearOptions& options)
      : activation_(config.activation),
        gate_(Add<nn::Linear>("gate", config.width, config.mlp_width, options)),
        up_(Add<nn::Linear>("up", config.width, config.mlp_width, options)),
        down_(Add<nn::Linear>("down", config.mlp_width, config.width, options)) {}

 protected:
  Tensors Forward(const Tensors& inputs) override {
    const DTensor& x = Only(inputs);
    const DTensor gate = Activate(activation_, gate_(x));
    return {down_(gate * up_(x))};
  }

 private:
  ModelConfig::Activation activation_;
  nn::Linear& gate_;
  nn::Linear& up_;
  nn::Linear& down_;
};

class Llama : public Architecture {
 public:
  std::shared_ptr<nn::Module> MakeEmbedding(const Blueprint& blueprint) const override {
    return std::make_shared<LlamaEmbedding>(blueprint.config);
  }
  std::shared_ptr<nn::Module> MakeAttention(const Blueprint& blueprint,
                                            int64_t block) const override {
    return std::make_shared<LlamaAttention>(blueprint.config, blueprint.state, block);
  }
  std::shared_ptr<nn::Module> MakeMlp(const ModelConfig& config) const override {
    return std::make_shared<LlamaMlp>(config, Projection(config, config.mlp_bias));
  }
  std::shared_ptr<nn::Module> MakeNorm(const ModelConfig& config) const override {
    return std::make_shared<nn::RmsNorm>(config.width, config.norm_epsilon);
  }

  ParallelPlan TensorParallelPlan(const Placement& residual) const override {
    return {{"embedding.tokens", RowWise({.output = residual})},
            {"blocks.*.attention", Layouts({Replicate()})},
            {"blocks.*.attention.query", ColumnWise()},
            {"blocks.*.attention.key", ColumnWise()},
            {"blocks.*.attention.value", ColumnWise()},
            {"blocks.*.attention.out", RowWise({.output = residual})},
            {"blocks.*.mlp", Layouts({Replicate()})},
            {"blocks.*.mlp.gate", ColumnWise()},
            {"blocks.*.mlp.up", ColumnWise()},
            {"blocks.*.mlp.down", RowWise({.output = residual})},
            {"head.out", LossParallel()}};
  }

  FileNames file_names() const override {
    return {.prefix = "model.",
            .paths = {{"embedding.tokens", "embed_tokens"},
                      {"blocks.#.attention_norm", "layers.#.input_layernorm"},
                      {"blocks.#.attention.query", "layers.#.self_attn.q_proj"},
                      {"blocks.#.attention.key", "layers.#.self_attn.k_proj"},
                      {"blocks.#.attention.value", "layers.#.self_attn.v_proj"},
                      {"blocks.#.attention.out", "layers.#.self_attn.o_proj"},
                      {"blocks.#.mlp_norm", "layers.#.post_attention_layernorm"},
                      {"blocks.#.mlp.gate", "layers.#.mlp.gate_proj"},
                      {"blocks.#.mlp.up", "layers.#.mlp.up_proj"},
                      {"blocks.#.mlp.down", "layers.#.mlp.down_proj"},
                      {"head.norm", "norm"}},
            .ignored = {"layers.#.self_attn.rotary_emb.inv_freq", "rotary_emb.inv_freq"}};
  }
};

}  // namespace

const Architecture& LlamaArchitecture() {
  static const Llama kLlama;
  return kLlama;
}

}  // namespace weft::internal
