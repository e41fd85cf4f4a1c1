#include "weft/trace/chrome_trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "weft/io/json.h"

namespace weft {
namespace {

using Kind = TraceEvent::Kind;
using Interval = Forecast::Interval;

constexpr size_t kPieceBytes = 1 << 20;

class RankWriter {
 public:
  RankWriter(const Tracer& tracer, const Forecast::Rank* forecast, double origin, std::string& out)
      : tracer_(tracer), forecast_(forecast), origin_(origin), out_(out) {}

  void Heading() {
    Add("\"process_name\"", "M", 0, R"("args":{{"name":"rank {}"}})", tracer_.rank());
    Add("\"process_sort_index\"", "M", 0, R"("args":{{"sort_index":{}}})", tracer_.rank());
    Add("\"thread_name\"", "M", 0, R"("args":{{"name":"rank {}"}})", tracer_.rank());
  }

  void Write(size_t index) {
    const TraceEvent& event = tracer_.events()[index];
    const Interval time = TimeOf(index);
    switch (event.kind) {
      case Kind::kKernel:
        Slice(event, "kernel", time,
              fmt::format(R"("dtype":"{}","flops":{},"bytes":{})", event.dtype, event.flops,
                          event.bytes));
        break;
      case Kind::kWait:
        Collective(event.id, index);
        break;
      case Kind::kBegin:
        open_.push_back(index);
        break;
      case Kind::kEnd:
        if (open_.empty()) break;
        Slice(tracer_.events()[open_.back()], "span", {TimeOf(open_.back()).start, time.start}, "");
        open_.pop_back();
        [[fallthrough]];
      case Kind::kMemory:
        Add("\"live memory\"", "C", time.start, R"("args":{{"bytes":{}}})", event.bytes);
        break;
      case Kind::kReshard:
        Add(Quoted(event.name), "i", time.start, R"("cat":"reshard","s":"t")");
        break;
      case Kind::kCollective:  // It is written with its wait.
        break;
    }
  }

 private:
  // In microseconds. Whole nanoseconds keep slices nested once they are printed.
  Interval TimeOf(size_t index) const {
    const TraceEvent& event = tracer_.events()[index];
    const Interval seconds =
        forecast_ != nullptr ? forecast_->events[index] : Interval{event.start, event.end};
    const auto rounded = [&](double time) { return std::round((time - origin_) * 1e9) / 1e3; };
    return {rounded(seconds.start), rounded(std::max(seconds.start, seconds.end))};
  }

  // The wait goes on the rank's row. What ran beside other work also gets a track of its own.
  void Collective(size_t start, size_t wait) {
    const TraceEvent& event = tracer_.events()[start];
    Slice(event, "collective", TimeOf(wait),
          fmt::format(R"("axes":{},"ranks":{},"dtype":"{}","bytes":{})", Quoted(event.axes),
                      tracer_.group(event.group).size(), event.dtype, event.bytes));
    if (wait == start + 1) return;
    const std::string id = fmt::format(R"("cat":"in flight","id2":{{"local":"0x{:x}"}})", start);
    Add(Quoted(event.name), "b", TimeOf(start).start, "{}", id);
    Add(Quoted(event.name), "e", TimeOf(forecast_ != nullptr ? start : wait).end, "{}", id);
  }

  void Slice(const TraceEvent& event, std::string_view category, Interval time,
             std::string_view arguments) {
    Add(Quoted(event.name), "X", time.start, R"("dur":{:.3f},"cat":"{}","args":{{{}}})",
        time.end - time.start, category, arguments);
  }

  template <typename... Args>
  void Add(std::string_view name, std::string_view phase, double time,
           fmt::format_string<const Args&...> rest, const Args&... args) {
    const auto end = std::back_inserter(out_);
    fmt::format_to(end, R"({{"name":{0},"ph":"{1}","pid":{2},"tid":{2},"ts":{3:.3f},)", name, phase,
                   tracer_.rank(), time);
    fmt::format_to(end, rest, args...);
    out_ += "},\n";
  }

  const std::string& Quoted(int text) {
    const auto [entry, is_new] = quoted_.try_emplace(text);
    if (is_new) entry->second = internal::Json(tracer_.text(text)).Dump();
    return entry->second;
  }

  const Tracer& tracer_;
  const Forecast::Rank* forecast_;
  double origin_;
  std::string& out_;
  std::vector<size_t> open_;  // Spans.
  std::map<int, std::string> quoted_;
};

double FirstMoment(const Trace& trace) {
  double first = std::numeric_limits<double>::infinity();
  for (const Tracer& tracer : trace.ranks) {
    if (!tracer.events().empty()) first = std::min(first, tracer.events().front().start);
  }
  return first;
}

}  // namespace

void WriteChromeTrace(const Trace& trace, const std::function<void(std::string_view)>& write,
                      const Forecast* forecast) {
  write(fmt::format(R"({{"otherData":{{"times":"{}"}},"traceEvents":[)",
                    forecast != nullptr ? "estimated" : "measured on the host"));
  const double origin = forecast != nullptr ? 0 : FirstMoment(trace);
  std::string piece;
  for (size_t rank = 0; rank < trace.ranks.size(); ++rank) {
    const Tracer& tracer = trace.ranks[rank];
    RankWriter writer(tracer, forecast != nullptr ? &forecast->ranks.at(rank) : nullptr, origin,
                      piece);
    writer.Heading();
    for (size_t i = 0; i < tracer.events().size(); ++i) {
      writer.Write(i);
      if (piece.size() < kPieceBytes) continue;
      // The last separator stays, since the last event of all must have none.
      const size_t whole = piece.size() - 2;
      write(std::string_view(piece).substr(0, whole));
      piece.erase(0, whole);
    }
  }
  if (!piece.empty()) piece.resize(piece.size() - 2);
  write(piece + "]}\n");
}

}  // namespace weft
