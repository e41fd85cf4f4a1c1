#include "weft/pipeline/schedule/csv.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/pipeline/schedule/lowering.h"

namespace weft {
namespace {

using internal::HopGroup;
using internal::RankProgram;

constexpr int64_t kMaxFileBytes = int64_t{64} << 20;
constexpr std::string_view kPairSuffix = "OVERLAP_F_B";
constexpr std::string_view kSeparators = ",;\t|";

struct Cell {
  int line = 0, column = 0;
  std::string_view text;

  [[noreturn]] void Refuse(std::string_view why) const {
    constexpr size_t kMostShown = 40;
    Fail("schedule: line {}, column {}: {:?}{} {}", line, column, text.substr(0, kMostShown),
         text.size() > kMostShown ? "..." : "", why);
  }
};

// A cell that is not a pass. It can be checked only once the stages have been placed.
struct Remark {
  int rank, stage;
  std::optional<Hop> hop;
  Cell cell;
};

std::string_view Unquote(std::string_view cell) {
  constexpr std::string_view kPadding = " \"'\f\v";
  cell.remove_prefix(std::min(cell.size(), cell.find_first_not_of(kPadding)));
  return cell.substr(0, cell.find_last_not_of(kPadding) + 1);
}

// Takes the first cell off `line`. No cell holds a separator, except inside a pair's parentheses.
std::string_view TakeCell(std::string_view& line) {
  size_t end = 0;
  for (bool inside = false; end < line.size(); ++end) {
    if (line[end] == '(' || line[end] == ')') inside = line[end] == '(';
    if (!inside && absl::StrContains(kSeparators, line[end])) break;
  }
  const std::string_view cell = line.substr(0, end);
  line.remove_prefix(std::min(line.size(), end + 1));
  return Unquote(cell);
}

class TableReader {
 public:
  void ReadLine(std::string_view line) {
    ++cell_.line;
    // Excel's way of naming the separator.
    if (cell_.line == 1 && absl::StartsWithIgnoreCase(Unquote(line), "sep=")) return;
    bool started = false;
    for (cell_.column = 1; !line.empty(); ++cell_.column) {
      cell_.text = TakeCell(line);
      if (cell_.text.empty()) continue;
      if (!std::exchange(started, true)) programs_.emplace_back();
      cell_.text.front() == '(' ? ReadPair() : ReadAction(cell_.text);
    }
  }

  Schedule Finish() const {
    std::vector<std::vector<Action>> rows;
    for (const RankProgram& program : programs_) {
      auto& row = rows.emplace_back();
      for (const auto& step : program) {
        if (const auto* action = std::get_if<Action>(&step)) row.push_back(*action);
      }
    }
    Schedule schedule(std::move(rows));
    for (const Remark& remark : remarks_) Check(schedule, remark);
    if (std::ranges::any_of(remarks_, [](const Remark& r) { return r.hop.has_value(); })) {
      internal::CheckPrograms(schedule, programs_, internal::Starts::kQueued);
    }
    return schedule;
  }

 private:
  [[noreturn]] void RefuseForm() const {
    cell_.Refuse(
        "is not an action. A cell is a stage, then F, B, I or W, then a microbatch, as in 2F0; the "
        "table has no heading");
  }

  int Number(std::string_view digits) const {
    if (digits.empty() || !std::ranges::all_of(digits, absl::ascii_isdigit)) RefuseForm();
    int number = 0;
    if (!absl::SimpleAtoi(digits, &number) || number >= Schedule::kMaxWork) {
      cell_.Refuse(
          fmt::format("is over the limit of {} stages times microbatches", Schedule::kMaxWork));
    }
    return number;
  }

  void ReadPair() {
    const size_t close = cell_.text.find(')');
    const std::vector<std::string_view> parts = absl::StrSplit(
        cell_.text.substr(1, close - 1), absl::MaxSplits(absl::ByAnyChar(kSeparators), 2));
    if (close == cell_.text.npos || parts.size() != 2 ||
        !absl::EqualsIgnoreCase(Unquote(cell_.text.substr(close + 1)), kPairSuffix)) {
      cell_.Refuse("is not a pair of the form (0F1;3B0)OVERLAP_F_B");
    }
    for (const std::string_view part : parts) {
      const std::string_view text = Unquote(part);
      auto action = AsPass(Split(text));
      if (!action) cell_.Refuse("pairs something other than F, B, I or W");
      action->paired_with_next = part.data() == parts[0].data();
      programs_.back().emplace_back(*action);
    }
  }

  struct Fields {
    int stage;
    std::string op;
    std::string_view microbatch;
  };

  Fields Split(std::string_view text) const {
    constexpr std::string_view kDigits = "0123456789";
    const size_t op = std::min(text.size(), text.find_first_not_of(kDigits));
    const size_t rest = std::min(text.size(), text.find_first_of(kDigits, op));
    return {Number(text.substr(0, op)), absl::AsciiStrToUpper(text.substr(op, rest - op)),
            text.substr(rest)};
  }

  std::optional<Action> AsPass(const Fields& fields) const {
    for (Pass pass : {Pass::kForward, Pass::kBackward, Pass::kInputGrad, Pass::kWeightGrad}) {
      if (fields.op.size() == 1 && fields.op[0] == format_as(pass)) {
        return Action{fields.stage, pass, Number(fields.microbatch)};
      }
    }
    return std::nullopt;
  }

  void ReadAction(std::string_view text) {
    const Fields fields = Split(text);
    if (const auto action = AsPass(fields)) {
      programs_.back().emplace_back(*action);
      return;
    }
    const auto& [stage, op, microbatch] = fields;
    std::optional<Hop> hop;
    const int direction = op.ends_with('F') ? 1 : -1;
    if (op == "SEND_F" || op == "SEND_B") {
      hop = Hop{stage, stage + direction, Number(microbatch)};
    } else if (op == "RECV_F" || op == "RECV_B") {
      hop = Hop{stage - direction, stage, Number(microbatch)};
    } else if ((op != "UNSHARD" && op != "RESHARD" && op != "REDUCE_GRAD") || !microbatch.empty()) {
      RefuseForm();
    }
    if (hop) programs_.back().emplace_back(HopGroup{*hop});
    remarks_.push_back({static_cast<int>(programs_.size()) - 1, stage, hop, cell_});
  }

  static void Check(const Schedule& schedule, const Remark& remark) {
    if (remark.stage >= schedule.stages() || schedule.RankOf(remark.stage) != remark.rank) {
      remark.cell.Refuse(
          fmt::format("is on rank {}, which does not run stage {}", remark.rank, remark.stage));
    }
    if (!remark.hop) return;
    const auto [first, last] = std::minmax(remark.hop->from, remark.hop->to);
    if (first < 0 || last >= schedule.stages()) remark.cell.Refuse("has no stage at its other end");
    if (schedule.RankOf(first) == schedule.RankOf(last)) {
      remark.cell.Refuse("is between two stages of one rank, which need no transfer");
    }
    if (remark.hop->microbatch >= schedule.microbatches() ||
        (schedule.forward_only() && !remark.hop->forward())) {
      remark.cell.Refuse("transfers what no pass computes");
    }
  }

  Cell cell_;
  std::vector<RankProgram> programs_;
  std::vector<Remark> remarks_;
};

std::string ComputeRow(std::span<const Action> row) {
  std::string text;
  for (size_t i = 0; i < row.size(); ++i) {
    if (i > 0) text += ',';
    if (row[i].paired_with_next) {
      text += fmt::format("({};{}){}", row[i], row[i + 1], kPairSuffix);
      ++i;
    } else {
      text += format_as(row[i]);
    }
  }
  return text;
}

// A group is written out in the global order of its hops, which needs no grouping to finish. Pairs
// are written as two cells, since a transfer may fall between them.
std::string CommsRow(const Schedule& schedule, int rank, const RankProgram& program) {
  std::vector<int> passes_left(schedule.stages());
  for (const Action& action : schedule.row(rank)) ++passes_left[action.stage];
  std::vector<char> begun(schedule.stages());
  std::string text;
  for (const auto& step : program) {
    if (const auto* group = std::get_if<HopGroup>(&step)) {
      for (const Hop& hop : *group) {
        const bool sends = schedule.RankOf(hop.from) == rank;
        text += (sends ? internal::SendName(hop) : internal::ReceiveName(hop)) + ',';
      }
      continue;
    }
    const Action& action = std::get<Action>(step);
    if (!std::exchange(begun[action.stage], true)) text += fmt::format("{}UNSHARD,", action.stage);
    text += format_as(action) + ',';
    if (--passes_left[action.stage] > 0) continue;
    if (!schedule.forward_only()) text += fmt::format("{}REDUCE_GRAD,", action.stage);
    text += fmt::format("{}RESHARD,", action.stage);
  }
  text.pop_back();
  return text;
}

}  // namespace

std::string FormatScheduleCsv(const Schedule& schedule, ScheduleFormat format) {
  const bool comms = format == ScheduleFormat::kComputeComms;
  const auto programs = comms ? internal::Lower(schedule) : std::vector<RankProgram>();
  std::string text;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    text += comms ? CommsRow(schedule, rank, programs[rank]) : ComputeRow(schedule.row(rank));
    text += '\n';
  }
  return text;
}

Schedule ParseScheduleCsv(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  const std::string decoded = internal::DecodeText(std::string(text), "schedule");
  if (const size_t zero = decoded.find('\0'); zero != std::string::npos) {
    Fail("schedule is not text: it has a zero byte at offset {}; save it with the encoding UTF-8",
         zero);
  }
  const std::string plain = absl::StrReplaceAll(decoded, {{kNoBreakSpace, " "}});
  TableReader reader;
  for (const std::string_view line : absl::StrSplit(plain, '\n')) reader.ReadLine(line);
  return reader.Finish();
}

Schedule LoadSchedule(const std::string& path) {
  const std::string text = internal::ReadFile(path, kMaxFileBytes);
  try {
    return ParseScheduleCsv(text);
  } catch (const Error& error) {
    Fail("{}: {}", path, error.what());
  }
}

}  // namespace weft
