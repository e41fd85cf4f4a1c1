// How meshes, placements and specs are written and read.

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fmt/ranges.h>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/mesh/spec.h"

namespace weft {
namespace {

using TextPair = std::pair<std::string_view, std::string_view>;

// Splits at the first `separator`; the second part is empty if there is none.
TextPair SplitOnce(std::string_view text, std::string_view separator) {
  const TextPair parts = absl::StrSplit(text, absl::MaxSplits(separator, 1));
  return {absl::StripAsciiWhitespace(parts.first), absl::StripAsciiWhitespace(parts.second)};
}

std::vector<int> ParseRanks(std::string_view list, std::string_view mesh) {
  std::vector<int> ranks;
  for (std::string_view part : absl::StrSplit(internal::StripBrackets(list), ',')) {
    const auto [low, high] = SplitOnce(part, "..");
    int first = 0, last = 0;
    const bool is_range = part.find("..") != part.npos;
    if (!absl::SimpleAtoi(low, &first) || !absl::SimpleAtoi(is_range ? high : low, &last) ||
        first < 0 || last < first) {
      Fail("mesh {:?}: {:?} is not a rank or a range such as 4..7", mesh, part);
    }
    if (last >= kMaxRanks || std::ssize(ranks) + last - first >= kMaxRanks) {
      Fail("mesh {:?}: ranks count from 0 to {}", mesh, kMaxRanks - 1);
    }
    for (int rank = first; rank <= last; ++rank) ranks.push_back(rank);
  }
  return ranks;
}

// What follows a placement's name: "0", "(0)" and "(dim=0)" are alike.
std::string_view Argument(std::string_view text, std::string_view keyword) {
  text = internal::StripBrackets(text);
  if (const auto [key, value] = SplitOnce(text, "="); key == keyword) text = value;
  const bool quoted =
      text.size() >= 2 && (text[0] == '\'' || text[0] == '"') && text.back() == text[0];
  return quoted ? text.substr(1, text.size() - 2) : text;
}

std::optional<Placement> ParsePlacement(std::string_view text) {
  if (absl::ConsumePrefix(&text, "shard") || absl::ConsumePrefix(&text, "s")) {
    const auto [dim_text, level_text] = SplitOnce(text, "@");
    int dim = 0, level = -1;
    if (!absl::SimpleAtoi(Argument(dim_text, "dim"), &dim)) return std::nullopt;
    if (text.find('@') != text.npos && (!absl::SimpleAtoi(level_text, &level) || level < 0)) {
      return std::nullopt;
    }
    return Shard(dim, level);
  }
  if (absl::ConsumePrefix(&text, "replicate") || absl::ConsumePrefix(&text, "r")) {
    if (internal::StripBrackets(text).empty()) return Replicate();
  } else if (absl::ConsumePrefix(&text, "partial") || absl::ConsumePrefix(&text, "p")) {
    const std::string_view name = Argument(text, "reduce_op");
    if (name.empty()) return Partial();
    for (ReduceOp op : {ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kMax, ReduceOp::kMin}) {
      if (name == format_as(op)) return Partial(op);
    }
  }
  return std::nullopt;
}

}  // namespace

DeviceMesh DeviceMesh::Parse(std::string_view text) {
  const auto [axis_list, rank_list] = SplitOnce(text, "@");
  const bool lists_ranks = text.find('@') != text.npos;
  if (axis_list.empty() && !lists_ranks) Fail("the mesh is empty: write it like dp=2,tp=4");
  std::vector<MeshAxis> axes;
  if (!axis_list.empty()) {
    for (std::string_view part : absl::StrSplit(axis_list, ',')) {
      const auto [name, size_text] = SplitOnce(part, "=");
      int size = 0;
      if (!absl::SimpleAtoi(size_text, &size)) {
        Fail("mesh {:?}: {:?} is not NAME=SIZE with a size from 1 to {}; write it like dp=2,tp=4",
             text, part, kMaxRanks);
      }
      axes.push_back({std::string(name), size});
    }
  }
  return lists_ranks ? DeviceMesh(std::move(axes), ParseRanks(rank_list, text)) : DeviceMesh(axes);
}

std::string format_as(const DeviceMesh& mesh) {
  std::vector<std::string> axes, runs;
  for (const MeshAxis& axis : mesh.axes())
    axes.push_back(fmt::format("{}={}", axis.name, axis.size));
  const std::span<const int> ranks = mesh.ranks();
  for (size_t first = 0, end = 0; first < ranks.size(); first = end) {
    for (end = first + 1; end < ranks.size() && ranks[end] == ranks[end - 1] + 1;) ++end;
    runs.push_back(end - first == 1 ? fmt::to_string(ranks[first])
                                    : fmt::format("{}..{}", ranks[first], ranks[end - 1]));
  }
  const bool from_zero = runs.size() == 1 && ranks[0] == 0 && !axes.empty();
  return from_zero ? fmt::to_string(fmt::join(axes, ","))
                   : fmt::format("{}@{}", fmt::join(axes, ","), fmt::join(runs, ","));
}

std::string format_as(const Placement& placement) {
  if (placement.is_replicate()) return "R";
  if (placement.is_partial()) {
    return placement.op() == ReduceOp::kSum ? "P" : fmt::format("P({})", placement.op());
  }
  return placement.level() == -1 ? fmt::format("S{}", placement.dim())
                                 : fmt::format("S{}@{}", placement.dim(), placement.level());
}

std::string ToString(const Placements& placements) {
  return fmt::to_string(fmt::join(placements, ","));
}

Placements ParsePlacements(std::string_view text) {
  std::string_view list = internal::StripBrackets(text);
  if (list.empty()) return {};
  absl::ConsumeSuffix(&list, ",");  // Python's "(Shard(dim=0),)".
  Placements placements;
  for (std::string_view part : absl::StrSplit(list, ',')) {
    part = absl::StripAsciiWhitespace(part);
    const std::optional<Placement> placement = ParsePlacement(absl::AsciiStrToLower(part));
    if (!placement) {
      Fail("placements {:?}: {:?} is not one of S0, S-1, S0@1, R, P, P(avg), P(max) or P(min)",
           text, part);
    }
    placements.push_back(*placement);
  }
  return placements;
}

Spec Spec::Parse(std::string_view text) {
  const auto [head, tail] = SplitOnce(text, " on ");
  const size_t bracket = head.find('['), as = tail.rfind(" as");
  if (bracket == head.npos || as == tail.npos) {
    Fail("spec {:?} is not of the form f32[8,16] on dp=2,tp=2 as S0,R", text);
  }
  std::string_view dtype = head.substr(0, bracket);
  DeviceKind device = DeviceKind::kCpu;
  for (DeviceKind kind : {DeviceKind::kCpu, DeviceKind::kCuda, DeviceKind::kMeta}) {
    if (absl::ConsumePrefix(&dtype, format_as(kind))) device = kind;
  }
  return {DeviceMesh::Parse(tail.substr(0, as)), ParseShape(head.substr(bracket)),
          ParsePlacements(tail.substr(as + 3)), ParseDType(dtype), device};
}

std::string format_as(const Spec& spec) {
  const std::string device =
      spec.device() == DeviceKind::kCpu ? "" : fmt::format("{} ", spec.device());
  return fmt::format("{}{}{} on {} as {}", device, spec.dtype(), spec.shape(), spec.mesh(),
                     spec.placements().empty() ? "[]" : ToString(spec.placements()));
}

}  // namespace weft
