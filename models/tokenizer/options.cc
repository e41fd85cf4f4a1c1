#include "weft/models/tokenizer/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

void Flatten(const Json& step, std::string_view list, std::vector<Json>& steps) {
  if (step["type"].AsString() == "Sequence") {
    for (const Json& inner : step[list].items()) Flatten(inner, list, steps);
    return;
  }
  if (steps.size() == kMaxSteps)
    step.Refuse(fmt::format("is past the limit of {} steps", kMaxSteps));
  steps.push_back(step);
}

}  // namespace

void Unsupported(const Json& value) {
  value.Refuse(fmt::format("is {}, which weft's BPE tokenizer does not support", value.Describe()));
}

void RequireOff(const std::optional<Json>& value) {
  if (value && *value != false && *value != 0 && *value != "") Unsupported(*value);
}

void RequireOff(const Json& section, std::initializer_list<std::string_view> options) {
  for (const std::string_view option : options) RequireOff(section.Find(option));
}

void RequireOnlyKeys(const Json& object, std::initializer_list<std::string_view> keys) {
  for (const auto& [key, value] : object.members()) {
    if (!value.is_null() && std::ranges::count(keys, key) == 0) {
      value.Refuse(fmt::format("is not a key that weft reads here; those are {}",
                               fmt::join(keys.begin(), keys.end(), ", ")));
    }
  }
}

std::string OneCharacter(const Json& value) {
  if (CountCharacters(value.AsString()) != 1) {
    value.Refuse(fmt::format("must be one character, not {}", value.Describe()));
  }
  return value.AsString();
}

std::vector<Json> StepsOf(const Json& file, std::string_view section, std::string_view list) {
  std::vector<Json> steps;
  if (const std::optional<Json> step = file.Find(section)) Flatten(*step, list, steps);
  return steps;
}

}  // namespace weft::internal
