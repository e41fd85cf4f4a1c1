#include <fmt/format.h>

#include "weft/base/text.h"
#include "weft/io/json.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/layout_picture.h"
#include "weft/tools/cli/table.h"

namespace weft::cli {
namespace {

using internal::Json;

struct LayoutFlags {
  std::string mesh, shape, placements, dtype = "f32";
  bool json = false;
};

void PrintJson(const Spec& spec, const std::vector<int>& ranks) {
  Json shards = Json::Array();
  for (int rank : ranks) {
    const Box box = spec.BoxOf(rank);
    shards.Push(Json::Object()
                    .Set("rank", rank)
                    .Set("coordinate", spec.mesh().CoordinateOf(rank))
                    .Set("offset", box.offset)
                    .Set("shape", box.shape));
  }
  fmt::print("{}\n", Json::Object()
                         .Set("mesh", format_as(spec.mesh()))
                         .Set("shape", spec.shape())
                         .Set("placements", ToString(spec.placements()))
                         .Set("shards", std::move(shards)));
}

void PrintForPeople(const Spec& spec, const std::vector<int>& ranks) {
  constexpr size_t kMaxRows = 32;
  std::vector<std::vector<std::string>> rows = {{"rank", "coordinate", "holds", "shape", "size"}};
  for (int rank : std::span(ranks).first(std::min(ranks.size(), kMaxRows))) {
    const Box box = spec.BoxOf(rank);
    rows.push_back(
        {fmt::to_string(rank), format_as(spec.mesh().CoordinateOf(rank)),
         box.empty() ? "nothing" : format_as(box), format_as(box.shape),
         internal::FormatBytes(static_cast<double>(box.elements() * SizeOf(spec.dtype())))});
  }
  fmt::print("{}\n\n{}\n{}", spec, LayoutPicture(spec), FormatTable(rows));
  if (ranks.size() > kMaxRows) {
    fmt::print("and {} more ranks; --json lists them all\n", ranks.size() - kMaxRows);
  }
}

}  // namespace

void AddLayoutCommand(Command weft) {
  const auto flags = std::make_shared<LayoutFlags>();
  weft.Subcommand("layout", "Draw which rank holds which part of a tensor",
                  "weft layout --mesh dp=2,tp=2 --shape 8x10 --placements S0,S1")
      .Required("--mesh", flags->mesh, "The mesh, such as dp=2,tp=4")
      .Required("--shape", flags->shape, "The tensor's shape, such as 8x16, or scalar")
      .Required("--placements", flags->placements, "One for each mesh axis: S0, S-1, R, P, P(max)")
      .Option("--dtype", flags->dtype, "The element type, for sizes in bytes")
      .Option("--json", flags->json, "Print JSON")
      .Action([flags] {
        const DeviceMesh mesh = ParseFlag("--mesh", flags->mesh, DeviceMesh::Parse);
        const Spec spec(mesh, ParseFlag("--shape", flags->shape, ParseShape),
                        ParseFlag("--placements", flags->placements, ParsePlacements),
                        ParseFlag("--dtype", flags->dtype, ParseDType));
        std::vector<int> ranks(mesh.ranks().begin(), mesh.ranks().end());
        std::sort(ranks.begin(), ranks.end());
        flags->json ? PrintJson(spec, ranks) : PrintForPeople(spec, ranks);
      });
}

}  // namespace weft::cli
