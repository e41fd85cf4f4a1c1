#include "weft/models/tokenizer/options.h"

#include <fmt/format.h>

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
  value.Refuse(fmt::format("is {}, which weft's byte-level BPE tokenizer does not support",
                           value.Describe()));
}

void RequireOff(const std::optional<Json>& value) {
  if (value && *value != false && *value != 0 && *value != "") Unsupported(*value);
}

void RequireOff(const Json& section, std::initializer_list<std::string_view> options) {
  for (const std::string_view option : options) RequireOff(section.Find(option));
}

std::vector<Json> StepsOf(const Json& file, std::string_view section, std::string_view list) {
  std::vector<Json> steps;
  if (const std::optional<Json> step = file.Find(section)) Flatten(*step, list, steps);
  return steps;
}

}  // namespace weft::internal
