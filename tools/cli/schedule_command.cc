#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/pipeline/schedule/csv.h"
#include "weft/pipeline/schedule/generators.h"
#include "weft/pipeline/schedule/simulator.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/schedule_drawing.h"
#include "weft/tools/cli/table.h"
#include "weft/tools/numbers/parse_number.h"

namespace weft::cli {
namespace {

struct ScheduleFlags {
  std::string name, load, cost;
  int ranks = 0, microbatches = 0, stages_per_rank = 0;
  bool csv = false, comms = false, json = false;
};

// "F=1,I=1.2,W=0.8,B=2,hop=0.1" or any part of it, or bare numbers in that order.
ScheduleCosts ParseCosts(std::string_view text) {
  constexpr std::array<std::string_view, 5> kKeys = {"f", "i", "w", "b", "hop"};
  constexpr double kLeast = 1e-12, kMost = 1e12;
  std::array<std::optional<double>, kKeys.size()> given;
  std::vector<std::string_view> items;
  if (!text.empty()) items = absl::StrSplit(text, ',');
  // In "F=1,5" and "1,5" the comma may be meant as a decimal point.
  const bool bare = text.find('=') == text.npos && items.size() != 2;
  size_t position = 0;
  for (const std::string_view item : items) {
    const size_t equals = item.find('=');
    if (!bare) {
      const auto key = absl::AsciiStrToLower(absl::StripAsciiWhitespace(item.substr(0, equals)));
      position = std::ranges::find(kKeys, key) - kKeys.begin();
    }
    const std::optional<double> number = internal::ParseNumber<double>(item.substr(equals + 1));
    if (position >= kKeys.size() || !number) {
      Fail("--cost: cannot read {:?} in {:?}; write any of F=1,I=1.5,W=1,B=2,hop=0", item, text);
    }
    const double value = *number;
    if (value != 0 && !(value >= kLeast && value <= kMost)) {
      Fail("--cost: {:?} must be 0 or between {} and {}", item, kLeast, kMost);
    }
    if (given[position]) Fail("--cost: {:?} gives a cost for the second time", item);
    given[position++] = value;
  }
  const auto& [f, i, w, b, hop] = given;
  const double half = b ? *b / 2 : 1;
  const double input = i.value_or(half), weight = w.value_or(half);
  const std::array by_pass = {f.value_or(1), b.value_or(input + weight), input, weight};
  return {.action = [by_pass](const Action& a) { return by_pass[static_cast<int>(a.pass)]; },
          .hop = [time = hop.value_or(0)](const Hop&) { return time; }};
}

Schedule ChooseSchedule(const Command& command, const ScheduleFlags& options) {
  if (command.Given("--load")) {
    for (const char* other : {"name", "--ranks", "--microbatches", "--stages-per-rank"}) {
      if (command.Given(other))
        Fail("--load takes the whole schedule from its file; drop {}", other);
    }
    return LoadSchedule(options.load);
  }
  if (!command.Given("name")) {
    Fail("name a schedule, as in `weft schedule 1f1b --ranks 4 --microbatches 8`, or --load one");
  }
  const ScheduleKind kind = ParseScheduleKind(options.name);
  for (const char* needed : {"--ranks", "--microbatches"}) {
    if (!command.Given(needed)) Fail("schedule {} needs {}", kind, needed);
  }
  if (command.Given("--stages-per-rank") && options.stages_per_rank < 1) {
    Fail("--stages-per-rank must be at least 1, not {}", options.stages_per_rank);
  }
  return MakeSchedule(kind, options.ranks, options.microbatches, options.stages_per_rank);
}

int TerminalWidth() {
  constexpr int kLeast = 40, kWithoutTerminal = 160;
  winsize size{};
  const bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return known ? std::max<int>(kLeast, size.ws_col) : kWithoutTerminal;
}

std::vector<int> Peaks(const Schedule& schedule) {
  std::vector<int> peaks(schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) peaks[rank] = schedule.PeakActivations(rank);
  return peaks;
}

void PrintJson(const Schedule& schedule, const Timeline& timeline, const std::string& csv) {
  const std::vector<int> peaks = Peaks(schedule);
  internal::Json json = internal::Json::Object();
  json.Set("ranks", schedule.ranks())
      .Set("stages", schedule.stages())
      .Set("microbatches", schedule.microbatches())
      .Set("makespan", timeline.makespan)
      .Set("bubble", timeline.bubble)
      .Set("peak_activations", std::ranges::max(peaks))
      .Set("peak_activations_by_rank", peaks);
  if (!csv.empty()) json.Set("csv", csv);
  fmt::print("{}\n", json);
}

void PrintReport(const Schedule& schedule, const Timeline& timeline) {
  const std::vector<int> peaks = Peaks(schedule);
  std::vector<std::vector<int>> stages(schedule.ranks());
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    stages[schedule.RankOf(stage)].push_back(stage);
  }
  std::vector<std::vector<std::string>> table = {{"rank", "stages", "idle", "peak activations"}};
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    double idle = 0, now = 0;
    for (const auto& [start, end] : timeline.rows[rank]) idle += start - std::exchange(now, end);
    table.push_back({fmt::to_string(rank), absl::StrJoin(stages[rank], ","),
                     fmt::format("{:.6g}", idle + timeline.makespan - now),
                     fmt::to_string(peaks[rank])});
  }
  fmt::print("{}\n{}\nmakespan {:.10g}, bubble {:.1f}%, peak activations {}\n",
             DrawTimeline(schedule, timeline, TerminalWidth()), FormatTable(table),
             timeline.makespan, 100 * timeline.bubble, std::ranges::max(peaks));
}

void Run(const Command& command, const ScheduleFlags& options) {
  const ScheduleCosts costs = ParseCosts(options.cost);
  const Schedule schedule = ChooseSchedule(command, options);
  const auto format = options.comms ? ScheduleFormat::kComputeComms : ScheduleFormat::kComputeOnly;
  const std::string csv = options.csv || options.comms ? FormatScheduleCsv(schedule, format) : "";
  if (options.json) {
    PrintJson(schedule, Simulate(schedule, costs), csv);
  } else if (csv.empty()) {
    PrintReport(schedule, Simulate(schedule, costs));
  } else {
    fmt::print("{}", csv);
  }
}

}  // namespace

void AddScheduleCommand(Command weft) {
  const auto options = std::make_shared<ScheduleFlags>();
  Command command = weft.Subcommand("schedule", "Draw, time, check or export a pipeline schedule",
                                    "weft schedule zbv --ranks 4 --microbatches 8");
  command.Option("name", options->name, "gpipe, 1f1b, interleaved, interleaved-zb, zbv or forward")
      .Option("--ranks", options->ranks, "Pipeline ranks")
      .Option("--microbatches", options->microbatches, "Microbatches in a step")
      .Option("--stages-per-rank", options->stages_per_rank,
              "Default: 2 for interleaved, interleaved-zb and zbv, else 1")
      .Option("--load", options->load, "Read a table in PyTorch's CSV format instead")
      .Option("--cost", options->cost, "Durations; default F=1,I=1,W=1,B=2,hop=0")
      .Option("--csv", options->csv, "Print the table in PyTorch's compute_only format")
      .Option("--comms", options->comms, "Print it with its transfers, as compute_comms")
      .Option("--json", options->json, "Print JSON")
      .Action([command, options] { Run(command, *options); });
}

}  // namespace weft::cli
