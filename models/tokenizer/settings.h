#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/io/json.h"

namespace weft::internal {

// A token as a settings file gives it.
struct TokenSetting {
  std::string content;
  bool special = false, normalized = false;
  // Its options, if the file gives an object, which are checked only if the token is added.
  Json options = Json::Object();
};

// What the files beside a tokenizer.json add to it, by the rules of transformers 5.
struct TokenizerSettings {
  // The file of that name, if the model has it.
  using FindJson = std::function<std::optional<Json>(const std::string& name)>;

  // `file` is the tokenizer.json. A setting that would change ids or text and that weft does not
  // implement is refused by name.
  TokenizerSettings(const Json& file, const FindJson& find);

  // Set if it replaces the file's, as with the class GPT2Tokenizer.
  std::optional<Json> add_prefix_space;
  bool split_special_tokens = false;

  // By the id that the settings give, which only fixes their order.
  std::map<int64_t, TokenSetting> added;
  // Whether these replace the flags that the file gives the same token, or add to them.
  bool replace_flags = false;
  // bos_token and the like, in the order in which new ones get their ids.
  std::vector<TokenSetting> special;
};

}  // namespace weft::internal
