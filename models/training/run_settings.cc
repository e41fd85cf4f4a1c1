#include "weft/models/training/run_settings.h"

#include <absl/strings/numbers.h>

#include <type_traits>

#include "weft/base/error.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

template <typename Settings, typename Visitor>
void VisitSettings(Settings& settings, Visitor visit) {
  auto& trainer = settings.trainer;
  visit("batch", trainer.batch);
  visit("seq", trainer.sequence);
  visit("dtype", trainer.dtype);
  visit("lr", trainer.rate.peak);
  visit("warmup", trainer.rate.warmup_steps);
  visit("cosine", trainer.rate.cosine_until);
  visit("min-lr", trainer.rate.floor);
  visit("weight-decay", trainer.weight_decay);
  visit("clip", trainer.clip);
  visit("dropout", settings.dropout);
  visit("shuffle", settings.shuffle);
  visit("seed", settings.seed);
  visit("sequence-parallel", trainer.sequence_parallel);
  visit("recompute", trainer.recompute);
  visit("microbatches", trainer.microbatches);
  visit("schedule", trainer.schedule);
  visit("stages-per-rank", trainer.stages_per_rank);
}

int PipelineRanks(const std::string& mesh) { return SizeOfAxis(DeviceMesh::Parse(mesh), "pp"); }

// Reads what fmt writes, which for a double is enough digits to get the same bits back.
template <typename T>
T ParseRecord(const std::string& name, const std::string& text) {
  T value{};
  bool parsed = true;
  if constexpr (std::is_same_v<T, DType>) {
    value = ParseDType(text);
  } else if constexpr (std::is_same_v<T, ScheduleKind>) {
    value = ParseScheduleKind(text);
  } else if constexpr (std::is_same_v<T, bool>) {
    parsed = absl::SimpleAtob(text, &value);
  } else if constexpr (std::is_same_v<T, double>) {
    parsed = absl::SimpleAtod(text, &value);
  } else {
    parsed = absl::SimpleAtoi(text, &value) && !text.starts_with('-');
  }
  if (!parsed) Fail("the checkpoint's {} is {}, which weft cannot read", name, Quoted(text));
  return value;
}

}  // namespace

void RunSettings::Record(Metadata& metadata) const {
  const auto record = [&](const std::string& name, const auto& value) {
    metadata[name] = fmt::format("{}", value);
  };
  VisitSettings(*this, record);
  record("mesh", mesh);
}

std::vector<std::string> RunSettings::Inherit(
    const Metadata& metadata, const std::function<bool(const std::string& name)>& given) {
  const bool same_pipeline =
      metadata.contains("mesh") && PipelineRanks(metadata.at("mesh")) == PipelineRanks(mesh);
  // Says why a recorded setting does not suit this run, if it does not.
  const auto obstacle = [&](const std::string& name) -> std::string_view {
    if (name != "schedule" && name != "stages-per-rank") return "";
    if (!same_pipeline) return "the size of pp has changed";
    const bool new_schedule = given("schedule") && metadata.contains("schedule") &&
                              ParseScheduleKind(metadata.at("schedule")) != trainer.schedule;
    return new_schedule ? "the schedule has changed" : "";
  };
  std::vector<std::string> changes;
  VisitSettings(*this, [&]<typename T>(const std::string& name, T& value) {
    const auto record = metadata.find(name);
    if (record == metadata.end()) return;
    const T recorded = ParseRecord<T>(name, record->second);
    if (value == recorded) return;
    if (given(name)) {
      changes.push_back(
          fmt::format("--{} is now {}; the checkpoint had {}", name, value, recorded));
    } else if (const std::string_view why = obstacle(name); !why.empty()) {
      changes.push_back(
          fmt::format("the checkpoint's --{} {} is dropped, since {}", name, recorded, why));
    } else {
      value = recorded;
    }
  });
  return changes;
}

void RunPosition::Record(Metadata& metadata) const {
  metadata["step"] = std::to_string(step);
  metadata["tokens-read"] = std::to_string(tokens_read);
  metadata["text-crc32c"] = std::to_string(text_checksum);
}

RunPosition RunPosition::Read(const Metadata& metadata, const std::string& folder) {
  const auto read = [&]<typename T>(const std::string& name, T& value) {
    const auto record = metadata.find(name);
    if (record == metadata.end()) {
      Fail(
          "cannot resume from {}: it records no {}, so `weft train` did not save it. To start from "
          "its weights, write a model folder with `weft checkpoint merge`, and give that to "
          "--model",
          folder, name);
    }
    value = ParseRecord<T>(name, record->second);
  };
  RunPosition position;
  read("step", position.step);
  read("tokens-read", position.tokens_read);
  read("text-crc32c", position.text_checksum);
  return position;
}

}  // namespace weft::internal
