#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/tokenizer.h"

namespace weft::internal {

// How an added token is found in a text.
struct TokenFlags {
  bool special = false;
  bool normalized = false;  // It is looked for after normalization, in its own normalized form.
  bool lstrip = false, rstrip = false;  // It takes the white space on that side with it.
  bool single_word = false;  // It does not count next to a letter, a digit or an underscore.
};

// A token as tokenizer.json or a settings file gives it.
struct TokenSetting {
  // From a string or an object. `special` makes it special whatever the object says.
  static TokenSetting Read(const Json& token, bool special);

  std::string content;
  TokenFlags flags;
  Json origin;  // For messages.
};

// Parses one of a model's files, if it has it. `files` may be null. Messages place the file in the
// folder of `source`.
std::optional<Json> FindJsonIn(const Tokenizer::FindFile& files, const std::string& name,
                               std::string_view source = "");

// What the files beside a tokenizer.json add to it, by the rules of transformers 5.
struct TokenizerSettings {
  // `file` is the tokenizer.json. A setting that would change ids or text and that weft does not
  // implement is refused by name.
  TokenizerSettings(const Json& file, const Tokenizer::FindFile& files,
                    std::string_view source = "");

  // Set if it replaces the file's, as with the class GPT2Tokenizer.
  std::optional<Json> add_prefix_space;
  bool split_special_tokens = false;

  // By the id that the settings give, which only fixes their order.
  std::map<int64_t, TokenSetting> added;
  // Whether these replace the flags that the file gives the same token, or add to them.
  bool replace_flags = false;
  // bos_token and the like, in the order in which new ones get their ids.
  std::vector<TokenSetting> special;
  // Whether these lose any other flags that they were given, as with the class Qwen2Tokenizer.
  bool reset_special = false;
  // For chat templates.
  std::optional<std::string> bos_token, eos_token;
};

}  // namespace weft::internal
