#include "weft/tools/cli/run_options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "weft/base/error.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tools/cli/report_error.h"
#include "weft/tools/cli/standard_streams.h"
#include "weft/tools/cli/trace_file.h"
#include "weft/tools/cli/version.h"

namespace weft::cli {
namespace {

constexpr int kMaxThreads = 1024;

// srun gives no such count, and shows each task the GPUs that it may use.
int RanksOnThisHost(int ranks) {
  if (!ThisProcess().launched) return ranks;
  const char* text = std::getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  int count = 0;
  return text != nullptr && absl::SimpleAtoi(text, &count) && count > 0 ? count : 1;
}

}  // namespace

void RunOptions::AddLaunchFlagsTo(Command& command) {
  command.Option("--device", device_, "cpu or cuda; by default cuda if there are enough GPUs")
      .Option("--threads", threads_, "CPU threads for each rank; by default the cores are divided")
      .Option("--timeout", timeout_seconds_, "The most seconds that a rank waits for another")
      .Option("--trace", trace_path_, "Write what each rank did to this file, for Perfetto");
  command.SetErrorReporter([this](const Error& error) { return Report(error); });
  command_ = command;
}

void RunOptions::AddTo(Command& command) {
  command
      .Parsed(
          "--dtype", [this](const std::string& text) { dtype_ = ParseDType(text); },
          [this] { return fmt::to_string(dtype()); }, "f32, bf16, f16, f64, ...")
      .Option("--seed", seed_, "Seed of all random numbers");
  AddLaunchFlagsTo(command);
}

DType RunOptions::FloatDType() const {
  if (!IsFloat(dtype())) Fail("--dtype must be f32, bf16, f16 or f64 here, not {}", dtype());
  return dtype();
}

DeviceKind RunOptions::ChooseDevice(int ranks) const {
  const std::string name = absl::AsciiStrToLower(device_);
  if (name == "cpu") return DeviceKind::kCpu;
  if (name == "cuda") return DeviceKind::kCuda;

  const auto gpus = std::ssize(FindGpus().names);
  const bool enough = gpus >= RanksOnThisHost(ranks);
  if (IsPrintingProcess()) {
    Note(fmt::format("running {} rank{} on {} ({} GPU{} found)", ranks, ranks == 1 ? "" : "s",
                     enough ? DeviceKind::kCuda : DeviceKind::kCpu,
                     gpus == 0 ? "no" : std::to_string(gpus), gpus > 1 ? "s" : ""));
  }
  return enough ? DeviceKind::kCuda : DeviceKind::kCpu;
}

void RunOptions::Check() const {
  const std::string device = absl::AsciiStrToLower(device_);
  if (!device.empty() && device != "cpu" && device != "cuda") {
    Fail("--device must be cpu or cuda, not {:?}", device_);
  }
  if (threads_ < 0 || threads_ > kMaxThreads) {
    Fail("--threads must be from 1 to {}, or 0 to divide the cores, not {}", kMaxThreads, threads_);
  }
  if (!std::isfinite(timeout_seconds_) || timeout_seconds_ <= 0) {
    Fail("--timeout must be a positive number of seconds, not {}", timeout_seconds_);
  }
}

LaunchOptions RunOptions::For(const DeviceMesh& mesh) const {
  Check();
  const int ranks = std::ranges::max(mesh.ranks()) + 1;
  const ProcessInfo process = ThisProcess();
  if (process.launched && process.count != ranks) {
    Fail("mesh {} needs {} processes, but {} were started", mesh, ranks, process.count);
  }
  if (!process.launched && ranks > kMaxThreadRanks) {
    Fail("mesh {} has {} ranks, and one process runs at most {}", mesh, ranks, kMaxThreadRanks);
  }
  return {.ranks = ranks,
          .device = ChooseDevice(ranks),
          .threads = threads_,
          .seed = seed_,
          .timeout_seconds = timeout_seconds_,
          .exact = exact_};
}

void RunOptions::CheckOutputs(std::vector<FlagPath> outputs,
                              const std::vector<FlagPath>& inputs) const {
  outputs.push_back({"--trace", trace_path_});
  CheckOutputPaths(outputs, inputs);
}

Facts RunOptions::FactsOfFlags(const LaunchOptions& options) const {
  Facts facts = command_->Values();  // NOLINT(bugprone-unchecked-optional-access): AddTo set it.
  facts[kCommandFact] = command_->name();  // NOLINT(bugprone-unchecked-optional-access)
  facts["the version"] = kVersion;
  facts["--device"] = format_as(options.device);
  facts["--trace"] = Presence(trace_path_);
  for (const char* flag : {"--threads", "--timeout", "--json"}) facts.erase(flag);
  return facts;
}

void RunOptions::Run(const DeviceMesh& mesh, const std::function<void(World&)>& program,
                     const std::function<void(Facts&)>& describe) const {
  const LaunchOptions options = For(mesh);
  std::optional<Facts> facts;
  if (ThisProcess().count > 1) {
    facts = FactsOfFlags(options);
    if (describe) describe(*facts);
  }
  CheckOutputs({}, {});
  TraceFile trace(trace_path_);
  stage_ = Stage::kAlone;
  trace.Launch(options, [&](World& world) {
    try {
      if (facts) {
        stage_ = Stage::kTogether;
        processes_.Compare(world, *facts);
      }
      trace.Record(world, program);
    } catch (const std::exception&) {
      throw CurrentError();  // The other ranks get only its words.
    }
  });
  stage_ = Stage::kAlone;
  trace.Write();
}

int RunOptions::Report(const Error& error) const {
  if (stage_ == Stage::kTogether) return ReportSharedError(processes_.WithHosts(error));
  if (stage_ == Stage::kBeforeLaunch && ThisProcess().count > 1) {
    if (const std::optional<Error> shared = processes_.Share(error)) {
      return ReportSharedError(*shared);
    }
  }
  return ReportOwnError(error);
}

bool IsPrintingProcess() { return ThisProcess().rank == 0; }

}  // namespace weft::cli
