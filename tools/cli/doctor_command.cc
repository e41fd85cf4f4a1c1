#include <algorithm>
#include <memory>

#include "weft/base/error.h"
#include "weft/comm/cores.h"
#include "weft/comm/launch.h"
#include "weft/comm/mpi/launch_processes.h"
#include "weft/comm/nccl/nccl_api.h"
#include "weft/io/json.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/cuda/library_checks.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tools/cli/commands.h"
#include "weft/tools/cli/standard_streams.h"
#include "weft/tools/cli/table.h"
#include "weft/tools/cli/version.h"

namespace weft::cli {
namespace {

using internal::Json;

constexpr double kSelfTestSeconds = 60;

struct Finding {
  std::string name;
  std::string status;  // "ok", "untested", "missing" or "failed".
  std::string detail;
};

void ExpectValues(const Tensor& tensor, const std::vector<float>& expected, std::string_view what) {
  if (tensor.ToVector<float>() != expected) FailRun("{} gave {}", what, tensor);
}

void TestProduct(Device& device) {
  const Tensor a = Tensor::FromVector<float>(device, {1, 2, 3, 4}, {2, 2});
  const Tensor square = Tensor::Empty(device, {2, 2}, DType::kF32);
  device.Run(kernels::Matmul{a, a, {}, square});
  ExpectValues(square, {7, 10, 15, 22}, "a matrix product");
}

void TestCollectives(World& world) {
  const auto n = static_cast<float>(world.size());
  const Tensor x = Tensor::Full(world.device(), {2}, world.rank() + 1, DType::kF32);
  world.all().AllReduce(x.Narrow(0, 0, 1));
  world.all().Broadcast(x.Narrow(0, 1, 1), world.size() - 1);
  ExpectValues(x, {n * (n + 1) / 2, n}, "an all-reduce and a broadcast");
}

void TestRanks(int ranks, DeviceKind device) {
  Launch({.ranks = ranks, .device = device, .timeout_seconds = kSelfTestSeconds}, TestCollectives);
}

Finding Try(const std::string& name, const std::string& detail, const std::function<void()>& test) {
  try {
    test();
    return {name, "ok", detail};
  } catch (const std::exception& error) {
    return {name, "failed", fmt::format("{}: {}", detail, error.what())};
  }
}

Finding ExamineThreads(bool has_gpu) {
  if (ThisProcess().launched)
    return {"threads", "untested", "the ranks are the launcher's processes"};
  return Try("threads", has_gpu ? "2 ranks, on the CPU and on GPUs" : "2 ranks", [&] {
    TestRanks(2, DeviceKind::kCpu);
    if (has_gpu) TestRanks(2, DeviceKind::kCuda);
  });
}

Finding ExamineMpi() {
  const std::string version = internal::MpiVersion();
  if (!ThisProcess().launched)
    return {"mpi", "untested", version + "; test it with mpirun -n 2 weft doctor"};
  return Try("mpi", fmt::format("{}, {} processes", version, ThisProcess().count),
             [] { TestRanks(0, DeviceKind::kCpu); });
}

Finding ExamineNccl(int gpus) {
  std::string version;
  try {
    version = "NCCL " + internal::NcclVersion(internal::LoadNccl());
  } catch (const Error& error) {
    return {"nccl", "missing", error.what()};
  }
  const ProcessInfo process = ThisProcess();
  const int ranks = process.launched ? process.count : gpus;
  if (gpus == 0 || ranks < 2) return {"nccl", "untested", version + "; a test takes two GPUs"};
  return Try("nccl", fmt::format("{}, {} ranks", version, ranks),
             [&] { TestRanks(ranks, DeviceKind::kCuda); });
}

// A GPU's library is checked on one GPU, since all of a host's GPUs run the same code.
Finding ExamineLibrary(const std::string& name, bool products) {
  std::vector<kernels::LibraryUse> uses = kernels::LibraryUse::All();
  std::erase_if(uses, [&](const kernels::LibraryUse& use) {
    return (use.call == kernels::LibraryUse::Call::kProduct) != products;
  });
  if (!products && !kernels::UsesCudnn()) {
    return {name, "missing", "weft was built without cuDNN, or WEFT_CUDNN is 0"};
  }
  if (ThisProcess().rank != 0) return {name, "untested", "rank 0 tests it"};
  const std::string detail = fmt::format("{} kinds of call against the portable body", uses.size());
  Note(fmt::format("checking {}: {}", name, detail));
  return Try(name, detail, [&] {
    const std::shared_ptr<Device> gpu = MakeCudaDevice();
    std::erase_if(uses, [&](const auto& use) { return kernels::TrustsLibrary(*gpu, use); });
    if (!uses.empty()) FailRun("it refuses {} kinds of call, such as {}", uses.size(), uses[0]);
  });
}

std::vector<Finding> Examine() {
  std::vector<Finding> findings = {
      {"build", "ok", fmt::format("compiler {}", __VERSION__)},
      Try("cpu", fmt::format("{} usable cores", std::max(internal::CoresPerRank(1, 1), 1)),
          [] { TestProduct(*MakeCpuDevice()); })};
  const GpuInventory gpus = FindGpus();
  const int count = static_cast<int>(gpus.names.size());
  if (count == 0) findings.push_back({"cuda", "missing", gpus.why_none});
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    findings.push_back(Try("cuda", fmt::format("GPU {}: {}", ordinal, gpus.names[ordinal]),
                           [&] { TestProduct(*MakeCudaDevice({.ordinal = ordinal})); }));
  }
  findings.push_back(ExamineThreads(count > 0));
  findings.push_back(ExamineMpi());
  findings.push_back(ExamineNccl(count));
  if (count > 0) {
    findings.push_back(ExamineLibrary("cublaslt", /*products=*/true));
    findings.push_back(ExamineLibrary("cudnn", /*products=*/false));
  }
  return findings;
}

void Print(const std::vector<Finding>& findings, bool json) {
  Json checks = Json::Array();
  std::vector<std::vector<std::string>> rows = {{"part", "status", "detail"}};
  for (const auto& [name, status, detail] : findings) {
    checks.Push(Json::Object().Set("name", name).Set("status", status).Set("detail", detail));
    rows.push_back({name, status, detail});
  }
  if (json) {
    fmt::print("{}\n", Json::Object().Set("version", kVersion).Set("checks", checks).Dump());
  } else {
    fmt::print("{}\n\n{}", kVersion, FormatTable(rows));
  }
}

}  // namespace

void AddDoctorCommand(Command weft) {
  auto json = std::make_shared<bool>(false);
  weft.Subcommand("doctor", "List the devices and back ends found, and test each", "weft doctor")
      .Option("--json", *json, "Print JSON")
      .Action([json] {
        const std::vector<Finding> findings = Examine();
        if (ThisProcess().rank == 0) Print(findings, *json);
        const auto failed = std::ranges::find(findings, "failed", &Finding::status);
        if (failed != findings.end())
          FailRun("the self-test of {} failed: {}", failed->name, failed->detail);
      });
}

}  // namespace weft::cli
