#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/dtype.h"
#include "weft/comm/launch.h"
#include "weft/mesh/device_mesh.h"
#include "weft/tools/cli/command.h"
#include "weft/tools/cli/output_paths.h"
#include "weft/tools/cli/process_check.h"

namespace weft::cli {

// The flags of every command that runs ranks. It must live until the command's action has run.
class RunOptions {
 public:
  // Declares --device, --threads, --timeout and --trace. From then on, a process whose command
  // fails before its launch tells the others, so that all end with its error.
  void AddLaunchFlagsTo(Command& command);
  // Also declares --dtype and --seed, for a command that has no Job.
  void AddTo(Command& command);

  // --dtype, or `fallback` if it was not given. FloatDType refuses any other kind.
  DType dtype(DType fallback = DType::kF32) const { return dtype_.value_or(fallback); }
  DType FloatDType() const;
  uint64_t seed() const { return seed_; }
  void set_seed(uint64_t seed) { seed_ = seed; }
  void set_exact(bool exact) { exact_ = exact; }

  // Throws if a flag has a value that no run could take.
  void Check() const;

  // CheckOutputPaths, with --trace among the outputs.
  void CheckOutputs(std::vector<FlagPath> outputs, const std::vector<FlagPath>& inputs) const;

  // Launches `program` on ranks 0 to the mesh's highest. Without --device, it takes GPUs if there
  // is one for each rank, and says on stderr which it took. It writes the trace if one was asked
  // for, also when the run fails.
  //
  // Several processes first compare their commands and the values of all flags but --threads,
  // --timeout and --json. `describe` is called only then: it adds what the files hold, and removes
  // or replaces the flags whose text may differ, such as paths.
  void Run(const DeviceMesh& mesh, const std::function<void(World&)>& program,
           const std::function<void(Facts&)>& describe = nullptr) const;

 private:
  // Who knows of an error that is thrown now.
  enum class Stage { kBeforeLaunch, kAlone, kTogether };

  LaunchOptions For(const DeviceMesh& mesh) const;
  DeviceKind ChooseDevice(int ranks) const;
  Facts FactsOfFlags(const LaunchOptions& options) const;
  int Report(const Error& error) const;

  std::optional<Command> command_;
  mutable Stage stage_ = Stage::kBeforeLaunch;
  mutable ProcessCheck processes_;
  std::string device_;
  std::optional<DType> dtype_;
  int threads_ = 0;
  uint64_t seed_ = 0;
  bool exact_ = false;
  double timeout_seconds_ = LaunchOptions().timeout_seconds;
  std::string trace_path_;
};

// Whether this process is the one that prints: the only one, or the first under mpirun.
bool IsPrintingProcess();

}  // namespace weft::cli
