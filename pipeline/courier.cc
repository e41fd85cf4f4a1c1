#include "weft/pipeline/courier.h"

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
  const Json list = Json::Parse(std::string(text), "a pipeline header");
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

// Eight lines, of which the last two are "=" if they are as in `previous`.
std::string Encode(int key, const Header& header, const Header& previous) {
  std::string draws = "=";
  if (header.draws_by_path != previous.draws_by_path) {
    draws.clear();
    for (const auto& [path, count] : header.draws_by_path)
      draws += fmt::format("{}:{} ", path, count);
  }
  return fmt::format("{}\n{}\n{}\n{}\n{}\n{:d}\n{}\n{}", key, header.microbatches, header.first_row,
                     header.rows, fmt::join(header.shares, " "), header.weighed_by_rows, draws,
                     header.values == previous.values ? "=" : EncodeValues(header.values));
}

// Brings `header` up to date, and returns its key.
int Decode(std::string_view message, const DeviceMesh& mesh, Header& header) {
  const std::array<std::string_view, 8> lines = absl::StrSplit(message, absl::MaxSplits('\n', 7));
  const auto& [key, microbatches, first_row, rows, shares, by_rows, draws, values] = lines;
  header.microbatches = Number<int>(microbatches);
  header.first_row = Number<int64_t>(first_row);
  header.rows = Number<int64_t>(rows);
  header.shares.clear();
  for (const std::string_view share : absl::StrSplit(shares, ' ', absl::SkipEmpty())) {
    ABSL_CHECK(absl::SimpleAtod(share, &header.shares.emplace_back()));
  }
  header.weighed_by_rows = by_rows == "1";
  if (draws != "=") {
    header.draws_by_path.clear();
    for (const std::string_view item : absl::StrSplit(draws, ' ', absl::SkipEmpty())) {
      const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(item, ':');
      header.draws_by_path[Number<uint64_t>(parts.first)] = Number<uint64_t>(parts.second);
    }
  }
  if (values != "=") header.values = DecodeValues(values, mesh);
  return Number<int>(key);
}

}  // namespace

void Courier::Send(int from, int to, int key, const Header& header) {
  Line& line = lines_[{from, to}];
  if (stages_.Runs(to)) line.early.emplace(key, header);
  World& world = stages_.world();
  const DeviceMesh& senders = stages_[from].mesh;
  const auto receivers = stages_[to].mesh.ranks();
  for (size_t i = senders.IndexOf(world.rank()); i < receivers.size(); i += senders.size()) {
    if (senders.Contains(receivers[i])) continue;
    world.host().Send(receivers[i], Tag(from, to), Encode(key, header, line.latest));
  }
  line.latest = header;
}

Header Courier::Receive(int from, int to, int key) {
  Line& line = lines_[{from, to}];
  World& world = stages_.world();
  const DeviceMesh& senders = stages_[from].mesh;
  while (!line.early.contains(key)) {
    ABSL_CHECK(!stages_.Runs(from));
    const int sender = senders.ranks()[stages_[to].mesh.IndexOf(world.rank()) % senders.size()];
    const int heard = Decode(world.host().Receive(sender, Tag(from, to)), senders, line.latest);
    line.early.emplace(heard, line.latest);
  }
  return std::move(line.early.extract(line.early.lower_bound(key)).mapped());
}

Signature Courier::Publish(int from, const Signature& values) {
  Signature heard;
  for (const int to : stages_.representatives()) {
    if (stages_.Runs(from)) Send(from, to, kUnnumbered, {values});
    if (stages_.Runs(to)) heard = Receive(from, to, kUnnumbered).values;
  }
  return heard;
}

}  // namespace weft::internal
