#include "weft/trace/forecast.h"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>
#include <utility>

#include "weft/base/error.h"
#include "weft/trace/event_costs.h"

namespace weft {
namespace {

using Kind = TraceEvent::Kind;

// What a rank tells the others in a collective when it reaches the front of its queue.
struct Arrival {
  double time;
  int64_t bytes;
};
// The key is the sender and the receiver. Two ranks meet in their common collectives in the same
// order.
using Arrivals = std::map<std::pair<int, int>, std::deque<Arrival>>;

size_t FirstEvent(const Tracer& tracer, std::string_view span) {
  if (span.empty()) return 0;
  const auto found = std::ranges::find_if(tracer.events(), [&](const TraceEvent& event) {
    return event.kind == Kind::kBegin && tracer.text(event.name) == span;
  });
  if (found == tracer.events().end()) Fail("rank {} has no span {:?}", tracer.rank(), span);
  return found - tracer.events().begin();
}

class RankReplay {
 public:
  RankReplay(const Tracer& tracer, size_t first, const Cluster& cluster,
             const std::vector<int>& traced, Arrivals& arrivals)
      : tracer_(tracer), cluster_(cluster), traced_(traced), arrivals_(arrivals), next_(first) {
    result_.events.resize(tracer.events().size());
  }

  bool done() const { return next_ == tracer_.events().size() && front_ == queue_.size(); }
  double end() const { return std::max(clock_, queue_free_); }

  // Goes as far as the other ranks allow, and says whether that was any distance.
  bool Advance() {
    const auto position = [&] { return std::tuple(next_, front_, announced_); };
    const auto before = position();
    Drain();
    while (next_ < tracer_.events().size() && Play(tracer_.events()[next_])) ++next_;
    return position() != before;
  }

  // Lets the front collective go without the ranks that have not come.
  void Release() { Finish(queue_[front_]); }

  Forecast::Rank Result(double seconds) && {
    result_.traffic_seconds += end() - clock_;
    result_.idle_seconds += seconds - end();
    return std::move(result_);
  }

 private:
  struct Group {
    internal::Spread spread;
    std::vector<int> traced_peers;
  };
  struct Queued {
    size_t event;
    double ready;  // When it was started; from then on, when it reached the front.
  };

  // Returns false if the event must wait for another rank.
  bool Play(const TraceEvent& event) {
    const double start = clock_;
    if (event.kind == Kind::kKernel) {
      clock_ += internal::KernelSeconds(cluster_, event);
      result_.compute_seconds += clock_ - start;
    } else if (event.kind == Kind::kCollective) {
      queue_.push_back({next_, clock_});
      if (!cluster_.overlap) {
        clock_ += Seconds(event, event.bytes);
        result_.traffic_seconds += clock_ - start;
      }
      Drain();
      return true;
    } else if (event.kind == Kind::kWait && !Wait(event.id)) {
      return false;
    }
    result_.events[next_] = {start, clock_};
    return true;
  }

  bool Wait(size_t id) {
    const auto found = std::ranges::lower_bound(queue_, id, {}, &Queued::event);
    if (found == queue_.end() || found->event != id) return true;  // From before the clock started.
    const size_t place = found - queue_.begin();
    if (place >= front_) return false;
    const double until = std::max(clock_, result_.events[id].end);
    // Until then the queue either moves data or waits for other ranks.
    double idle = 0;
    for (size_t i = place + 1; i-- > 0;) {
      const double moves_from = result_.events[queue_[i].event].start;
      if (moves_from <= clock_) break;
      idle += moves_from - std::max(clock_, queue_[i].ready);
    }
    result_.idle_seconds += idle;
    result_.traffic_seconds += until - clock_ - idle;
    clock_ = until;
    return true;
  }

  void Drain() {
    while (front_ < queue_.size()) {
      Queued& queued = queue_[front_];
      const TraceEvent& event = tracer_.events()[queued.event];
      const std::vector<int>& peers = GroupOf(event).traced_peers;
      if (!std::exchange(announced_, true)) {
        queued.ready = std::max(queued.ready, queue_free_);
        for (const int peer : peers) {
          arrivals_[{tracer_.rank(), peer}].push_back({queued.ready, event.bytes});
        }
      }
      if (std::ranges::any_of(peers, [&](int peer) { return From(peer).empty(); })) return;
      Finish(queued);
    }
  }

  void Finish(const Queued& queued) {
    const TraceEvent& event = tracer_.events()[queued.event];
    // A rank that only sends is busy for as long as its peer receives.
    Arrival last = {queued.ready, event.bytes};
    for (const int peer : GroupOf(event).traced_peers) {
      std::deque<Arrival>& line = From(peer);
      if (line.empty()) continue;
      last = {std::max(last.time, line.front().time), std::max(last.bytes, line.front().bytes)};
      line.pop_front();
    }
    queue_free_ = last.time + Seconds(event, last.bytes);
    result_.events[queued.event] = {last.time, queue_free_};
    ++front_;
    announced_ = false;
  }

  std::deque<Arrival>& From(int peer) { return arrivals_[{peer, tracer_.rank()}]; }

  double Seconds(const TraceEvent& event, int64_t bytes) {
    return CollectiveSeconds(cluster_, tracer_.text(event.name), GroupOf(event).spread, bytes);
  }

  const Group& GroupOf(const TraceEvent& event) {
    const auto [entry, is_new] = groups_.try_emplace(event.group);
    Group& group = entry->second;
    if (!is_new) return group;
    const std::vector<int>& ranks = tracer_.group(event.group);
    group.spread = internal::SpreadOf(cluster_, ranks);
    for (const int rank : ranks) {
      if (rank != tracer_.rank() && std::ranges::binary_search(traced_, rank)) {
        group.traced_peers.push_back(rank);
      }
    }
    return group;
  }

  const Tracer& tracer_;
  const Cluster& cluster_;
  const std::vector<int>& traced_;  // Sorted.
  Arrivals& arrivals_;
  std::map<int, Group> groups_;
  size_t next_;  // The index of the next event.
  double clock_ = 0;
  std::vector<Queued> queue_;
  size_t front_ = 0;
  bool announced_ = false;  // Whether the front's peers know of it.
  double queue_free_ = 0;
  Forecast::Rank result_;
};

}  // namespace

Forecast Predict(const Trace& trace, const Cluster& cluster, std::string_view from_span) {
  std::vector<int> traced;
  for (const Tracer& tracer : trace.ranks) traced.push_back(tracer.rank());
  std::ranges::sort(traced);
  Arrivals arrivals;
  std::vector<RankReplay> replays;
  for (const Tracer& tracer : trace.ranks) {
    replays.emplace_back(tracer, FirstEvent(tracer, from_span), cluster, traced, arrivals);
  }

  while (!std::ranges::all_of(replays, &RankReplay::done)) {
    bool moved = false;
    for (RankReplay& replay : replays) moved |= replay.Advance();
    // One exchange may answer several of a peer's, which a trace does not show.
    if (!moved) std::ranges::find_if_not(replays, &RankReplay::done)->Release();
  }

  Forecast forecast;
  for (const RankReplay& replay : replays) {
    forecast.seconds = std::max(forecast.seconds, replay.end());
  }
  for (RankReplay& replay : replays) {
    forecast.ranks.push_back(std::move(replay).Result(forecast.seconds));
  }
  return forecast;
}

}  // namespace weft
