#include "weft/pipeline/stage_metadata_channel.h"

#include <absl/log/absl_check.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <array>

#include "weft/base/error.h"
#include "weft/io/json.h"

namespace weft::internal {
namespace {

std::string Tag(int from, int to) { return fmt::format("weft.pipeline.stage{}.to{}", from, to); }

std::string EncodeValues(const Signature& values) {
  Json list = Json::Array();
  for (const auto& [name, spec, requires_grad] : values) {
    list.Push(Json::Array()
                  .Push(name)
                  .Push(spec.shape())
                  .Push(ToString(spec.placements()))
                  .Push(static_cast<int>(spec.dtype()))
                  .Push(static_cast<int>(spec.device()))
                  .Push(requires_grad));
  }
  return list.Dump();
}

Signature DecodeValues(std::string_view text, const DeviceMesh& mesh) {
  const Json list = Json::Parse(std::string(text), "a stage's metadata");
  Signature values;
  for (const Json& item : list.items()) {
    const auto field = item.items();
    Spec spec(mesh, field[1].AsDims(),
              mesh.ndim() == 0 ? Placements() : ParsePlacements(field[2].AsString()),
              static_cast<DType>(field[3].AsInt()), static_cast<DeviceKind>(field[4].AsInt()));
    values.push_back({field[0].AsString(), std::move(spec), field[5].AsBool()});
  }
  return values;
}

template <typename T>
T Number(std::string_view text) {
  T number = 0;
  ABSL_CHECK(absl::SimpleAtoi(text, &number));
  return number;
}

// A message has eight lines. Each of the last two is "=" if it has not changed since `previous`.
std::string Encode(int key, const StageMetadata& metadata, const StageMetadata& previous) {
  std::string draws = "=";
  if (metadata.draws_by_path != previous.draws_by_path) {
    draws.clear();
    for (const auto& [path, count] : metadata.draws_by_path)
      draws += fmt::format("{}:{} ", path, count);
  }
  return fmt::format("{}\n{}\n{}\n{}\n{}\n{:d}\n{}\n{}", key, metadata.microbatches,
                     metadata.first_row, metadata.rows, fmt::join(metadata.shares, " "),
                     metadata.weighed_by_rows, draws,
                     metadata.values == previous.values ? "=" : EncodeValues(metadata.values));
}

// Brings `metadata` up to date, and returns its key.
int Decode(std::string_view message, const DeviceMesh& mesh, StageMetadata& metadata) {
  const std::array<std::string_view, 8> lines = absl::StrSplit(message, absl::MaxSplits('\n', 7));
  const auto& [key, microbatches, first_row, rows, shares, by_rows, draws, values] = lines;
  metadata.microbatches = Number<int>(microbatches);
  metadata.first_row = Number<int64_t>(first_row);
  metadata.rows = Number<int64_t>(rows);
  metadata.shares.clear();
  for (const std::string_view share : absl::StrSplit(shares, ' ', absl::SkipEmpty())) {
    ABSL_CHECK(absl::SimpleAtod(share, &metadata.shares.emplace_back()));
  }
  metadata.weighed_by_rows = by_rows == "1";
  if (draws != "=") {
    metadata.draws_by_path.clear();
    for (const std::string_view item : absl::StrSplit(draws, ' ', absl::SkipEmpty())) {
      const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(item, ':');
      metadata.draws_by_path[Number<uint64_t>(parts.first)] = Number<uint64_t>(parts.second);
    }
  }
  if (values != "=") metadata.values = DecodeValues(values, mesh);
  return Number<int>(key);
}

}  // namespace

void StageMetadataChannel::Send(int from, int to, int key, const StageMetadata& metadata) {
  Direction& direction = directions_[{from, to}];
  if (stages_.Runs(to)) direction.early.emplace(key, metadata);
  World& world = stages_.world();
  const DeviceMesh& senders = stages_[from].mesh;
  const auto receivers = stages_[to].mesh.ranks();
  for (size_t i = senders.IndexOf(world.rank()); i < receivers.size(); i += senders.size()) {
    if (senders.Contains(receivers[i])) continue;
    world.host().Send(receivers[i], Tag(from, to), Encode(key, metadata, direction.latest));
  }
  direction.latest = metadata;
}

StageMetadata StageMetadataChannel::Receive(int from, int to, int key) {
  Direction& direction = directions_[{from, to}];
  World& world = stages_.world();
  const DeviceMesh& senders = stages_[from].mesh;
  while (!direction.early.contains(key)) {
    ABSL_CHECK(!stages_.Runs(from));
    const int sender = senders.ranks()[stages_[to].mesh.IndexOf(world.rank()) % senders.size()];
    const int received =
        Decode(world.host().Receive(sender, Tag(from, to)), senders, direction.latest);
    direction.early.emplace(received, direction.latest);
  }
  return std::move(direction.early.extract(direction.early.lower_bound(key)).mapped());
}

Signature StageMetadataChannel::Publish(int from, const Signature& values) {
  Signature received;
  for (const int to : stages_.representatives()) {
    if (stages_.Runs(from)) Send(from, to, kUnnumbered, {values});
    if (stages_.Runs(to)) received = Receive(from, to, kUnnumbered).values;
  }
  return received;
}

}  // namespace weft::internal
