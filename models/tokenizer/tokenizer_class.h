#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "weft/io/json.h"

// The tokenizer classes of transformers 5. weft takes their default tokens. It keeps the steps of
// tokenizer.json, which are those that the model was trained with, where a class brings its own.
namespace weft::internal {

enum class TokenizerClass : uint8_t { kFollowsFile, kGpt2, kLlama, kQwen2, kGemma };

// The class that AutoTokenizer takes, given tokenizer_config.json and config.json. Refuses one that
// weft does not implement.
TokenizerClass ChooseClass(const Json& config, const Json& model_config);

// The special tokens that a class has unless the settings say otherwise, such as "eos_token".
std::vector<std::pair<const char*, const char*>> DefaultTokens(TokenizerClass kind);

// Refuses an add_prefix_space that the class would honour, if `file`, the tokenizer.json, does the
// opposite.
void CheckPrefixSpace(TokenizerClass kind, const std::optional<Json>& setting, const Json& file);

}  // namespace weft::internal
