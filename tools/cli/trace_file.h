#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "weft/comm/launch.h"
#include "weft/io/file.h"
#include "weft/kernels/trace.h"

namespace weft::cli {

// The file of --trace. With an empty path, it only passes the calls on.
class TraceFile {
 public:
  // The first process opens it now, so that a bad path does not cost a run.
  explicit TraceFile(const std::string& path);

  // A traced weft::Launch. If that fails, it writes what Record kept, and throws the same error.
  void Launch(LaunchOptions options, const std::function<void(World&)>& program);

  // Runs `program` on a rank of that launch and keeps the rank's events, which a launch drops when
  // it fails. All ranks call it, or none.
  void Record(World& world, const std::function<void(World&)>& program);

  // Writes the trace of a launch that has succeeded.
  void Write();

 private:
  void WriteKept(int ranks);

  bool wanted_;
  std::optional<internal::AtomicFile> file_;
  Trace trace_;
  std::mutex mutex_;
  std::map<int, Tracer> kept_;  // By rank.
};

}  // namespace weft::cli
