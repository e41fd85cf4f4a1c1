#include "weft/tools/cli/plan_page.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>

#include "weft/base/text.h"

namespace weft::cli {
namespace {

using internal::FormatBytes;
using internal::FormatSeconds;
using internal::JobPlan;
using internal::RankSummary;

constexpr std::string_view kStyle = R"(
body{font:14px/1.45 system-ui,sans-serif;color:#1f2933;max-width:1120px;margin:20px auto;padding:0 16px}
h1{font-size:22px;margin:0;overflow-wrap:anywhere} h2{font-size:16px;margin:20px 0 4px}
p{margin:2px 0 6px;color:#52606d} svg{max-width:100%;height:auto} svg text{font-size:11px;fill:#52606d}
.row{display:flex;flex-wrap:wrap;gap:10px} .tile{flex:1;background:#f0f4f8;border-radius:6px;padding:8px 12px}
.tile b{display:block;font-size:20px} .bad{background:#fde3e1} figure{margin:0;width:178px;font-size:11px;overflow-wrap:anywhere}
table{border-collapse:collapse;width:100%} td,th{text-align:right;padding:2px 10px;border-bottom:1px solid #e4e7eb}
)";
constexpr std::array<std::string_view, 8> kColors = {"#4477aa", "#66ccee", "#228833", "#ccbb44",
                                                     "#ee6677", "#aa3377", "#bbbbbb", "#ee8833"};
constexpr double kWidth = 1120, kMargin = 70;

std::string Escaped(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string Svg(double width, double height, std::string_view body) {
  return fmt::format(R"(<svg width="{0}" height="{1}" viewBox="0 0 {0} {1}">{2}</svg>)", width,
                     height, body);
}

struct Area {
  double x, y, width, height;
};

std::string Rect(const Area& area, std::string_view color, std::string_view tip) {
  return fmt::format(R"(<rect x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}" fill="{}">)"
                     "<title>{}</title></rect>\n",
                     area.x, area.y, area.width, area.height, color, Escaped(tip));
}

std::string Label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     Escaped(text));
}

std::string Section(std::string_view title, std::string_view note, std::string_view body) {
  return fmt::format("<h2>{}</h2>\n<p>{}</p>\n{}\n", title, Escaped(note), body);
}

std::string Table(const Rows& rows) {
  std::string html = "<table>";
  for (const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) {
      html += fmt::format("<{0}>{1}</{0}>", &row == &rows.front() ? "th" : "td", Escaped(cell));
    }
    html += "</tr>\n";
  }
  return html + "</table>";
}

std::string Tiles(const JobPlan& plan, const Cluster& cluster) {
  const auto tile = [](std::string_view label, std::string_view value, bool bad = false) {
    return fmt::format(R"(<div class="tile{}">{}<b>{}</b></div>)", bad ? " bad" : "", label, value);
  };
  return R"(<div class="row">)" + tile("parameters", WithCommas(plan.parameters)) +
         tile(fmt::format("{} in {}", plan.fits ? "fits" : "does not fit",
                          FormatBytes(static_cast<double>(cluster.memory_bytes))),
              FormatBytes(static_cast<double>(plan.Fullest().memory.peak)), !plan.fits) +
         tile("time, estimated", FormatSeconds(plan.step_seconds)) +
         tile("utilisation, estimated", Percent(plan.utilisation)) +
         tile("bubble, estimated", Percent(plan.Bubble())) + "</div>\n";
}

// A row of cells for each axis, through the first rank.
std::string MeshPicture(const DeviceMesh& mesh, const Cluster& cluster) {
  constexpr int kMostCells = 256;
  constexpr double kRow = 24, kNote = 130;
  std::string body;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    const std::vector<int> ranks = mesh.RanksAlong({&axis, 1}, mesh.ranks()[0]);
    const int cells = std::min(mesh.size(axis), kMostCells);
    const double y = axis * kRow, step = std::min(60.0, (kWidth - kMargin - kNote) / cells);
    int nodes = 0;
    for (int i = 0; i < mesh.size(axis); ++i) {
      const int node = ranks[i] / cluster.gpus_per_node;
      if (i == 0 || node != ranks[i - 1] / cluster.gpus_per_node) ++nodes;
      if (i >= cells) continue;
      body += Rect({kMargin + i * step, y, step * 0.9, kRow - 5}, kColors[(nodes - 1) % 2],
                   fmt::format("rank {}, node {}", ranks[i], node));
    }
    body += Label(kMargin - 6, y + 14, "end",
                  fmt::format("{}={}", mesh.axes()[axis].name, mesh.size(axis)));
    body += Label(kMargin + cells * step + 4, y + 14, "start",
                  nodes == 1 ? "inside one node" : fmt::format("across {} nodes", nodes));
  }
  return Svg(kWidth, mesh.ndim() * kRow, body);
}

// A band for each dim, cut as the axes cut it. The first rank's part is dark.
std::string ShardPicture(const internal::PlacedParameter& tensor) {
  constexpr double kBand = 11, kLength = 120;
  constexpr int64_t kMostCuts = 32;
  const Spec& spec = tensor.spec;
  const Shape local = spec.BoxOf(spec.mesh().ranks()[0]).shape;
  std::string body;
  for (int dim = 0; dim < spec.ndim(); ++dim) {
    std::string axes;
    for (const int axis : spec.AxesOf(dim)) axes += spec.mesh().axes()[axis].name + " ";
    const double share = static_cast<double>(local[dim]) / static_cast<double>(spec.shape()[dim]);
    const double step = kLength * std::max(share, 1.0 / kMostCuts), y = dim * (kBand + 2);
    for (int i = 0; i * step < kLength - 0.5; ++i) {
      body += Rect({i * step, y, std::max(0.5, std::min(step, kLength - i * step) - 1), kBand},
                   i == 0 ? kColors[0] : "#c9d8e8",
                   fmt::format("dim {}: {} of {}", dim, local[dim], spec.shape()[dim]));
    }
    body += Label(kLength + 4, y + 9, "start", axes);
  }
  return fmt::format("<figure>{}<br>{} as {}<br>{}</figure>\n", Escaped(tensor.name), spec.shape(),
                     ToString(spec.placements()), Svg(178, spec.ndim() * (kBand + 2), body));
}

std::string TimeAxis(double y, double seconds) {
  std::string labels;
  for (int i = 0; i <= 4; ++i) {
    labels += Label(kMargin + (kWidth - kMargin) * i / 4, y + 14, i == 4 ? "end" : "start",
                    FormatSeconds(seconds * i / 4));
  }
  return labels;
}

std::string MemoryPicture(const JobPlan& plan, const Cluster& cluster) {
  constexpr double kHeight = 150;
  const RankSummary& rank = plan.Fullest();
  const auto peak = static_cast<double>(rank.memory.peak);
  const auto limit = static_cast<double>(cluster.memory_bytes);
  // A limit far above would flatten the curve.
  const bool shows_limit = limit < 3 * peak;
  const double top = 1.1 * (shows_limit ? std::max(peak, limit) : peak);
  const auto y_of = [&](double bytes) { return kHeight * (1 - bytes / top); };

  std::string points = fmt::format("{},{} {},{}", kWidth, kHeight, kMargin, kHeight);
  const double step = (kWidth - kMargin) / static_cast<double>(rank.memory_curve.size() - 1);
  for (size_t i = 0; i < rank.memory_curve.size(); ++i) {
    points += fmt::format(" {:.1f},{:.1f}", kMargin + step * static_cast<double>(i),
                          y_of(static_cast<double>(rank.memory_curve[i])));
  }
  std::string body = fmt::format(R"(<polygon points="{}" fill="{}"/>)", points, kColors[1]);
  const double state = y_of(static_cast<double>(rank.memory.weights + rank.memory.optimizer));
  body += Rect({kMargin, state, kWidth - kMargin, kHeight - state}, kColors[0],
               "weights and optimizer state");
  body += Label(kMargin - 6, y_of(peak) + 4, "end", FormatBytes(peak));
  if (shows_limit) {
    body += Rect({kMargin, y_of(limit), kWidth - kMargin, 1.5}, kColors[4], "the device's memory");
    body += Label(kWidth, y_of(limit) - 3, "end", "the device has " + FormatBytes(limit));
  }
  return Svg(kWidth, kHeight + 18, body + TimeAxis(kHeight, plan.step_seconds));
}

std::string_view ColorOf(std::string_view phase) {
  constexpr std::string_view kPasses = "FBIW";
  constexpr std::array kPassColors = {kColors[0], kColors[2], kColors[2], kColors[3]};
  const size_t letter = phase.find_first_of(kPasses);
  return letter == std::string_view::npos ? kColors[7] : kPassColors[kPasses.find(phase[letter])];
}

std::string TimelinePicture(const JobPlan& plan) {
  const double row = plan.ranks.size() > 8 ? 13 : 22;
  const double scale = (kWidth - kMargin) / plan.step_seconds;
  std::string body;
  double y = 0;
  for (const RankSummary& rank : plan.ranks) {
    body += Label(kMargin - 6, y + row / 2 + 3, "end", fmt::format("rank {}", rank.rank));
    for (const internal::Phase& phase : rank.phases) {
      const double seconds = phase.end - phase.start, width = seconds * scale;
      body += Rect({kMargin + phase.start * scale, y, std::max(width - 0.7, 0.8 * width), row - 2},
                   ColorOf(phase.name), phase.name + ": " + FormatSeconds(seconds));
    }
    y += row;
  }
  return Svg(kWidth, y + 18, body + TimeAxis(y, plan.step_seconds));
}

}  // namespace

std::string PlanPage(const JobPlan& plan, const PlanSubject& subject) {
  const Cluster& cluster = subject.cluster;
  const std::string title = Escaped(fmt::format("{} on {} ({} x {})", subject.model, plan.job.mesh,
                                                plan.job.mesh.size(), cluster.name));
  std::string html = fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><title>{0}</title>"
      "<style>{1}</style></head><body>\n<h1>{0}</h1>\n<p>{2}.",
      title, kStyle, DescribeJob(plan.job));
  for (const std::string& finding : Findings(plan)) html += " " + Escaped(finding);
  html += "</p>\n" + Tiles(plan, cluster);

  html += Section("Mesh", "The ranks along each axis. The colour changes with the node.",
                  MeshPicture(plan.job.mesh, cluster));
  std::string shards;
  for (const auto& tensor : DistinctTensors(plan)) shards += ShardPicture(tensor);
  html += Section("Shards", "A band for each dim of a parameter. The first rank's part is dark.",
                  R"(<div class="row">)" + shards + "</div>");
  html += Section("Memory over time",
                  fmt::format("Rank {}, which is the fullest. Weights and optimizer state are "
                              "dark. Times are estimates.",
                              plan.Fullest().rank),
                  MemoryPicture(plan, cluster));
  html += Section("Timeline",
                  plan.job.inference
                      ? "Estimated: the prompt, and then each token."
                      : "Estimated. Forward is blue, backward green, weight gradients yellow and "
                        "the optimizer orange.",
                  TimelinePicture(plan));
  html += Section("Traffic", "In one step, on the rank that receives the most.",
                  Table(TrafficRows(plan)));
  html += Section("Ranks", "The first rank of each pipeline coordinate.", Table(MemoryRows(plan)));
  return html + "</body></html>\n";
}

}  // namespace weft::cli
