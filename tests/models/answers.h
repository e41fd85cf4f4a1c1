#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "weft/base/dtype.h"
#include "weft/io/json.h"

namespace weft::testing {

// What transformers computed with one model.
internal::Json ModelAnswers(const std::string& name);

// Expects a prompt's logits, [length, vocabulary], to be the recorded ones. Safe on a rank.
void ExpectLogits(std::span<const float> logits, const internal::Json& answers, double tolerance);

// The same for a file that `weft generate --logits` wrote.
void ExpectLogitsFile(const std::string& path, const internal::Json& answers, double tolerance);

// A scratch copy of a model of tests/data, to be damaged.
std::string CopyOfModel(const std::string& name);

struct Stored {
  DType dtype;
  Shape shape;
  std::string bytes;
};
using Weights = std::map<std::string, Stored>;

// A folder like tiny_gpt2 whose tensors `change` has altered.
std::string ChangedGpt2(const std::function<void(Weights&)>& change);

// The model of an entry of ModelAnswers("variants"), in a scratch folder.
std::string VariantFolder(const std::string& name);

}  // namespace weft::testing
