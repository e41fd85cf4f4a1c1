#include "weft/tests/models/answers.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "weft/io/safetensors.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft::testing {

internal::Json ModelAnswers(const std::string& name) {
  return internal::Json::Load("tests/models/answers/" + name + ".json");
}

void ExpectLogits(std::span<const float> logits, const internal::Json& answers, double tolerance) {
  const auto expected = answers.Get<std::vector<double>>("logits");
  const size_t length = answers["prompt_ids"].size(), vocabulary = logits.size() / length;
  size_t next = 0;
  for (size_t row = 0; row < length; ++row) {
    for (size_t id = 0; id < vocabulary; id += answers.Get<int>("stride"), ++next) {
      const float logit = logits[row * vocabulary + id];
      Expect(std::abs(logit - expected.at(next)) <= tolerance,
             fmt::format("logit {} of position {} is {}, not {}", id, row, logit, expected[next]));
    }
  }
  ExpectEq(next, expected.size());
}

void ExpectLogitsFile(const std::string& path, const internal::Json& answers, double tolerance) {
  const internal::SafetensorsFile file(path);
  const internal::SafetensorsEntry& entry = file.Get("logits");
  Expect(entry.dtype == DType::kF32 && entry.shape.size() == 2);
  std::vector<float> logits(entry.shape.product());
  file.Read("logits", logits.data());
  ExpectLogits(logits, answers, tolerance);
}

std::string CopyOfModel(const std::string& name) {
  const std::filesystem::path folder = ScratchFolder();
  for (const auto& file : std::filesystem::directory_iterator("tests/data/" + name)) {
    internal::WriteFile(folder / file.path().filename(), internal::ReadFile(file.path(), 1 << 20));
  }
  return folder;
}

std::string ChangedGpt2(const std::function<void(Weights&)>& change) {
  std::string folder = CopyOfModel("tiny_gpt2");
  const internal::SafetensorsFile file(folder + "/model.safetensors");
  Weights weights;
  for (const internal::SafetensorsEntry& entry : file.entries()) {
    weights[entry.name] = {DType::kF32, entry.shape, std::string(entry.bytes, '\0')};
    file.Read(entry.name, weights[entry.name].bytes.data());
  }
  change(weights);
  std::vector<internal::SafetensorsWriter::Declaration> declared;
  for (const auto& [name, stored] : weights) declared.push_back({name, stored.dtype, stored.shape});
  internal::SafetensorsWriter writer(file.path(), declared);
  for (const auto& [name, stored] : weights) {
    writer.Append(name, stored.bytes.data(), std::ssize(stored.bytes));
  }
  writer.Commit();
  return folder;
}

std::string VariantFolder(const std::string& name) {
  if (name == "own_head") {
    return ChangedGpt2([](Weights& weights) {
      std::string& head = (weights["lm_head.weight"] = weights["transformer.wte.weight"]).bytes;
      const float last = 3;
      std::memcpy(&head[head.size() - sizeof(last)], &last, sizeof(last));
    });
  }
  const internal::Json variant = ModelAnswers("variants")[name];
  std::string folder = CopyOfModel(variant.Get<std::string>("model"));
  internal::Json config = internal::Json::Load(folder + "/config.json");
  for (const auto& [key, value] : variant["keys"].members()) config.Set(key, value);
  const auto absent = config.Get<std::vector<std::string>>("absent", {});
  internal::Json kept = internal::Json::Object();
  for (const auto& [key, value] : config.members()) {
    if (key != "absent" && std::ranges::count(absent, key) == 0) kept.Set(key, value);
  }
  internal::WriteFile(folder + "/config.json", kept.Dump());
  return folder;
}

}  // namespace weft::testing
