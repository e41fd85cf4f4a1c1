#include "weft/tools/cli/trace_file.h"

#include <algorithm>

#include "weft/tools/cli/report_error.h"
#include "weft/tools/cli/standard_streams.h"
#include "weft/trace/chrome_trace.h"

namespace weft::cli {
namespace {

// `to` must be empty, so that the indices in the events keep their meaning.
void CopyEvents(const Tracer& from, Tracer& to) {
  int last_text = 0, last_group = 0;
  for (const TraceEvent& event : from.events()) {
    while (last_text < std::max(event.name, event.axes)) to.Intern(from.text(++last_text));
    while (last_group < event.group) to.Intern(from.group(++last_group));
    to.Add(event);
  }
}

}  // namespace

TraceFile::TraceFile(const std::string& path) : wanted_(!path.empty()) {
  if (wanted_ && ThisProcess().rank == 0) file_.emplace(path);
}

void TraceFile::Launch(LaunchOptions options, const std::function<void(World&)>& program) {
  if (wanted_) options.trace = &trace_;
  try {
    weft::Launch(options, program);
  } catch (const std::exception&) {
    if (!kept_.empty()) WriteKept(options.ranks);
    throw;
  }
  kept_.clear();
}

void TraceFile::Record(World& world, const std::function<void(World&)>& program) {
  if (!wanted_) return program(world);
  std::unique_lock lock(mutex_);
  Tracer& kept = kept_.try_emplace(world.rank(), world.rank(), /*timed=*/true).first->second;
  lock.unlock();
  try {
    program(world);
  } catch (...) {
    CopyEvents(*world.tracer(), kept);
    throw;
  }
  CopyEvents(*world.tracer(), kept);  // Another rank may still fail.
}

void TraceFile::Write() {
  if (!file_) return;
  internal::AtomicFile& file = *file_;
  WriteChromeTrace(trace_, [&](std::string_view piece) { file.Append(piece); });
  file.Commit();
}

// The failed launch carries no more messages, so a second one takes the events to rank 0.
void TraceFile::WriteKept(int ranks) {
  constexpr double kSecondsToGather = 60;
  try {
    weft::Launch(
        {.ranks = ranks, .threads = 1, .timeout_seconds = kSecondsToGather, .trace = &trace_},
        [&](World& world) {
          const auto kept = kept_.find(world.rank());
          if (kept != kept_.end()) CopyEvents(kept->second, *world.tracer());
        });
    Write();
  } catch (const std::exception&) {
    if (file_) Note(fmt::format("the trace could not be written: {}", CurrentError().what()));
  }
}

}  // namespace weft::cli
