#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/io/json.h"

// The tokenizer classes of transformers 5. Most of them take only the vocabulary, the merges and
// the post-processor from tokenizer.json, and bring their own steps.
namespace weft::internal {

enum class TokenizerClass : uint8_t { kFollowsFile, kGpt2, kLlama, kQwen2, kGemma };

// The class that AutoTokenizer takes, given tokenizer_config.json and config.json. Refuses one that
// weft does not implement, and one whose steps do not fit `file`, the tokenizer.json.
TokenizerClass ChooseClass(const Json& config, const Json& model_config, const Json& file);

// The special tokens that a class has unless the settings say otherwise, such as "eos_token".
std::vector<std::pair<const char*, const char*>> DefaultTokens(TokenizerClass kind);

// The settings that shape a class's steps.
struct ClassOptions {
  std::optional<Json> add_prefix_space, legacy;
  std::string unk_token;
};

// The "normalizer", "pre_tokenizer", "decoder" and options of the "model" that a class puts in
// place of the file's, in the file's own form. It is empty if the file's are kept.
std::optional<Json> StepsOfClass(TokenizerClass kind, const ClassOptions& options);

}  // namespace weft::internal
