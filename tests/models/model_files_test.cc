#include <catch2/catch_test_macros.hpp>
#include <filesystem>

#include "weft/comm/launch.h"
#include "weft/io/file.h"
#include "weft/models/generate.h"
#include "weft/models/weight_files.h"
#include "weft/tests/models/answers.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using internal::Json;
using testing::ChangedGpt2;
using testing::ExpectError;
using testing::Weights;

Json TinyConfig(const std::string& model) {
  return Json::Load("tests/data/" + model + "/config.json");
}

ModelConfig ParseWith(const std::string& model, const std::string& key, const std::string& value) {
  return ModelConfig::Parse(TinyConfig(model).Set(key, Json::Parse(value, "value")).Dump());
}

TEST_CASE("the presets have their published parameter counts") {
  const auto count = [](const char* name) {
    return LanguageModel(ModelConfig::Preset(name).value()).ParameterCount();
  };
  CHECK(count("gpt2") == testing::ModelAnswers("gpt2").Get<int64_t>("parameters"));
  CHECK(count("Llama3-8B") == 8'030'261'248);
  CHECK(count("llama3-70b") == 70'553'706'496);
  CHECK(count("llama3-405b") == 405'853'388'800);
  CHECK(count("mistral-7b") == 7'241'732'096);
  CHECK(count("qwen3-32b") == 32'762'123'264);
  CHECK_FALSE(ModelConfig::Preset("llama3-9b").has_value());
}

TEST_CASE("an option that is not implemented, or makes no sense, is refused by name") {
  const std::vector<std::array<std::string, 3>> cases = {
      {"tiny_gpt2", "model_type", R"("bert")"},
      {"tiny_gpt2", "add_cross_attention", "true"},
      {"tiny_gpt2", "activation_function", R"("mish")"},
      {"tiny_gpt2", "pruned_heads", R"({"0": [1]})"},
      {"tiny_gpt2", "architectures", R"(["GPT2ForSequenceClassification"])"},
      {"tiny_gpt2", "n_head", "5"},
      {"tiny_gpt2", "n_layer", "1000000000"},
      {"tiny_gpt2", "n_embd", "null"},
      {"tiny_gpt2", "hidden_size", "48"},
      {"tiny_gpt2", "attn_pdrop", "1.5"},
      {"tiny_llama", "rope_scaling", R"({"type": "longrope", "factor": 2})"},
      {"tiny_llama", "rope_scaling", R"({"type": "linear"})"},
      {"tiny_qwen3", "rope_scaling", R"({"type": "yarn", "beta_fast": -1})"},
      {"tiny_qwen2", "use_sliding_window", "false"},
      {"tiny_qwen2", "layer_types", R"(["full_attention"])"},
      {"tiny_mistral", "layer_types",
       R"(["full_attention", "full_attention", "linear_attention"])"},
      {"tiny_mistral", "sliding_window", "0"},
      {"tiny_mixtral", "router_jitter_noise", "0.1"},
      {"tiny_mixtral", "num_experts_per_tok", "4"},
      {"tiny_qwen3_moe", "num_local_experts", "0"},
      {"tiny_qwen3_moe", "num_experts", "8"},
      {"tiny_qwen3_moe", "decoder_sparse_step", "0"},
      {"tiny_gemma3", "sliding_window", "null"},
      {"tiny_gemma3", "attn_logit_softcapping", "50"},
      {"tiny_gemma3", "use_bidirectional_attention", "true"},
      {"tiny_gemma3", "rope_parameters", R"({"rope_theta": 5})"},
      {"tiny_llama", "rope_parameters", R"({"rope_type": "llama3"})"},
      {"tiny_llama", "partial_rotary_factor", "0.5"},
      {"tiny_llama", "sliding_window", "16"},
      {"tiny_llama", "attention_chunk_size", "16"},
      {"tiny_llama", "layer_types", R"(["full_attention", "sliding_attention"])"},
      {"tiny_llama", "rope_parameters", R"({"full_attention": {"rope_theta": 5}})"},
      {"tiny_llama", "configuration_files", R"(["config.4.0.json"])"},
      {"tiny_llama", "transformers_weights", R"("adapter_model.bin")"},
      {"tiny_llama", "transformers_weights", R"("../model.safetensors")"},
      {"tiny_llama", "rms_norm_eps", "Infinity"},
      {"tiny_llama", "quantization_config", R"({"bits": 4})"},
      {"tiny_llama", "num_key_value_heads", "2"},
      {"tiny_llama", "head_dim", "5"},
      {"tiny_llama", "vocab_size", "0"}};
  for (const auto& test : cases) {
    ExpectError([&] { ParseWith(test[0], test[1], test[2]); }, {"config.json", test[1]});
  }
}

TEST_CASE("YaRN lengthens the context without a change to max_position_embeddings") {
  const char* yarn = R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 128})";
  CHECK(ParseWith("tiny_qwen2", "rope_scaling", yarn).context == 512);
}

TEST_CASE("an old config, with a byte order mark and CRLF, reads like a new one") {
  const ModelConfig config = ModelConfig::Parse(
      "\xEF\xBB\xBF"
      R"({"model_type": "llama", "vocab_size": 9, "hidden_size": 8, "intermediate_size": 3,)"
      "\r\n"
      R"("num_hidden_layers": 1, "num_attention_heads": 2, "rope_theta": 500.0, "new_key": NaN,
      "eos_token_id": [1, 2], "rope_scaling": {"type": "llama3", "factor": 8, "low_freq_factor": 1,
      "high_freq_factor": 4, "original_max_position_embeddings": 16}})");
  CHECK(config.rope.theta == 500);
  CHECK(config.rope.scaling.value().factor == 8);
  CHECK(config.kv_heads == 2);
  CHECK(config.head_dim == 4);
  CHECK(config.end_tokens == std::vector<int64_t>{1, 2});
  CHECK_FALSE(config.tied_head);
}

TEST_CASE("weights load without the prefix, past mask buffers and a repeated head") {
  const std::string folder = ChangedGpt2([](Weights& weights) {
    Weights bare;
    for (const auto& [name, stored] : weights) bare[name.substr(name.find('.') + 1)] = stored;
    bare["h.3.attn.bias"] = {DType::kBool, {1, 1}, "\1"};
    bare["h.0.attn.masked_bias"] = {DType::kF32, {}, "abcd"};
    bare["lm_head.weight"] = bare["wte.weight"];
    weights = bare;
  });
  const Json answers = testing::ModelAnswers("tiny_gpt2");
  Launch({}, [&](World& world) {
    LanguageModel model(ModelConfig::Load(folder));
    model.Bind(world, DeviceMesh({{"tp", 1}}));
    model.LoadWeights(folder);
    testing::Expect(Generate(model, model.mesh(), answers.Get<std::vector<int64_t>>("prompt_ids"),
                             {.tokens = 12}) == answers.Get<std::vector<int64_t>>("ids"));
  });
}

TEST_CASE("weights that do not fit the config are named") {
  LanguageModel model(ModelConfig::Load("tests/data/tiny_gpt2/config.json"));
  const auto refused = [&](const std::function<void(Weights&)>& change,
                           std::initializer_list<std::string_view> parts) {
    ExpectError([&] { model.CheckWeights(ChangedGpt2(change)); }, parts);
  };
  const std::string bias = "transformer.h.1.attn.c_attn.bias";
  refused([&](Weights& weights) { weights.erase(bias); }, {"no tensor", bias});
  refused([&](Weights& weights) { weights[bias].shape = {3, 24}; }, {bias, "[3,24]", "[72]"});
  refused([&](Weights& weights) { weights[bias].dtype = DType::kI32; }, {bias, "I32"});
  refused([&](Weights& weights) { weights["transformer.h.4.attn.c_attn.bias"] = weights[bias]; },
          {"no place", "h.4.attn.c_attn.bias"});
  refused(
      [](Weights& weights) {
        weights["lm_head.weight"] = weights["transformer.wte.weight"];
        weights["lm_head.weight"].bytes.back() ^= 1;
      },
      {"lm_head.weight", "wte.weight", "tie_word_embeddings"});
}

TEST_CASE("a stored weight that the model's dtype would make infinite is refused") {
  const std::string folder = ChangedGpt2([](Weights& weights) {
    const float large = 1e5;
    weights["transformer.ln_f.bias"].bytes.replace(0, 4, reinterpret_cast<const char*>(&large), 4);
  });
  Launch({}, [&](World& world) {
    LanguageModel model(ModelConfig::Load(folder));
    model.SetDType(DType::kF16);
    model.Bind(world, DeviceMesh({{"tp", 1}}));
    ExpectError([&] { model.LoadWeights(folder); }, {"ln_f.bias", "f16"});
  });
}

TEST_CASE("a stored head in another dtype stays tied only if its values are the embedding's") {
  const auto stays_tied = [](double added) {
    const std::string folder = ChangedGpt2([&](Weights& weights) {
      const testing::Stored& tokens = weights["transformer.wte.weight"];
      const auto* first = reinterpret_cast<const float*>(tokens.bytes.data());
      std::vector<double> values(first, first + tokens.shape.product());
      values[1000] += added;
      weights["lm_head.weight"] = {DType::kF64, tokens.shape,
                                   std::string(reinterpret_cast<const char*>(values.data()),
                                               values.size() * sizeof(double))};
    });
    return ModelConfig::Parse(ConfigForWeights(ModelConfig::Load(folder), folder).json).tied_head;
  };
  CHECK(stays_tied(0));
  CHECK(!stays_tied(0.001));
}

TEST_CASE("the weights are read from the file that transformers_weights names") {
  for (const auto& [name, file] : {std::pair{"tiny_gpt2", "model.safetensors"},
                                   std::pair{"tiny_llama", "model.safetensors.index.json"}}) {
    const std::string folder = testing::CopyOfModel(name), other = std::string("other.") + file;
    std::filesystem::rename(folder + "/" + file, fmt::format("{}/{}", folder, other));
    internal::WriteFile(folder + "/model.safetensors", "stale");
    LanguageModel model(ParseWith(name, "transformers_weights", Json(other).Dump()));
    CHECK_NOTHROW(model.CheckWeights(folder));
  }
}

}  // namespace
}  // namespace weft
