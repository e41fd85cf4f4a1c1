#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/families/description.h"

namespace weft::internal {

// How a family's files name its tensors. In a path, '#' stands for a block's number. If the
// file's path has a '*', the parameter is a stack of tensors along its dim 0, which '*' numbers.
struct FileNames {
  std::string_view prefix;  // Every name but the head's starts with it. Some files leave it out.
  std::vector<std::pair<std::string_view, std::string_view>> paths;  // weft's, then the file's.
  std::vector<std::string_view> ignored;  // Constants that old files hold.
};

// A family of language models. A new one takes a file in this folder and an entry in family.cc.
struct Family {
  std::string_view model_type;
  // Reads the keys of config.json that are the family's own.
  void (*read)(const Json& json, ModelConfig& config);
  DecoderDescription (*describe)(const ModelConfig& config);
  FileNames names;
  // A JSON object with the values that transformers gives to keys that a config leaves out.
  std::string_view defaults = "{}";
};

std::span<const Family> Families();
// Null if there is none of that model_type.
const Family* FindFamily(std::string_view model_type);
const Family& FamilyOf(const ModelConfig& config);

}  // namespace weft::internal
