#include "weft/tools/bench/collectives.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "weft/base/error.h"
#include "weft/comm/launch.h"
#include "weft/comm/mpi/mpi_api.h"
#include "weft/comm/stopwatch.h"
#include "weft/kernels/builtin/copy.h"

namespace weft::bench {
namespace {

using Job = std::pair<std::string, std::function<void()>>;

// The seconds that one run of `job` takes on the slowest rank, which all ranks learn.
double SecondsPerRun(World& world, const Job& job, int64_t runs) {
  world.all().Barrier();
  world.device().Synchronize();
  const internal::Stopwatch watch;
  for (int64_t run = 0; run < runs; ++run) job.second();
  world.device().Synchronize();
  const Tensor seconds = Tensor::Full(world.device(), {1}, watch.seconds() / runs, DType::kF64);
  world.all().AllReduce(seconds, ReduceOp::kMax);
  return seconds.ToVector<double>()[0];
}

// The jobs take turns, so that a busy moment does not fall on one of them alone.
void Time(World& world, int64_t bytes, const std::vector<Job>& jobs,
          std::vector<CollectiveTime>& times) {
  constexpr int kRounds = 9;
  constexpr double kSecondsPerRound = 0.004;
  std::vector<double> best(jobs.size(), std::numeric_limits<double>::infinity());
  std::vector<int64_t> runs(jobs.size(), 1);
  for (int round = 0; round <= kRounds; ++round) {
    for (size_t i = 0; i < jobs.size(); ++i) {
      const double seconds = SecondsPerRun(world, jobs[i], runs[i]);
      runs[i] = static_cast<int64_t>(std::clamp(kSecondsPerRound / seconds, 1.0, 20.0 * runs[i]));
      // The first round warms up.
      if (round > 0) best[i] = std::min(best[i], seconds);
    }
  }
  for (size_t i = 0; i < jobs.size(); ++i) times.push_back({jobs[i].first, bytes, best[i] * 1e6});
}

std::vector<Tensor> Blocks(const Tensor& tensor, int dim, int count) {
  const int64_t length = tensor.size(dim) / count;
  std::vector<Tensor> blocks;
  for (int i = 0; i < count; ++i) blocks.push_back(tensor.Narrow(dim, i * length, length));
  return blocks;
}

}  // namespace

std::vector<CollectiveTime> TimeCollectives(World& world) {
  using enum CollectiveKind;
  Communicator& all = world.all();
  Device& device = world.device();
  const int ranks = world.size();
  std::vector<CollectiveTime> times;
  for (const Shape& shape : {Shape{24, 32}, Shape{128, 128}, Shape{512, 512}, Shape{4096, 4096}}) {
    if (shape[0] % ranks != 0 || shape[1] % ranks != 0)
      Fail("{} ranks do not divide {}", ranks, shape);
    const auto zeros = [&](const Shape& of) { return Tensor::Full(device, of, 0, DType::kF32); };
    const Tensor whole = zeros(shape), rows = zeros({shape[0] / ranks, shape[1]});
    const Tensor columns = zeros({shape[0], shape[1] / ranks}),
                 copy = columns.Reshape(rows.shape());
    const std::vector<Tensor> parts = Blocks(whole, 0, ranks);
    const std::vector<Tensor> sends = Blocks(rows, 1, ranks), receives = Blocks(columns, 0, ranks);

    std::vector<Job> jobs = {
        {"allreduce", [&] { all.AllReduce(whole); }},
        {"allgather",
         [&] { all.Run({.kind = kAllGather, .sends = {&rows, 1}, .receives = parts}); }},
        {"reducescatter",
         [&] { all.Run({.kind = kReduceScatter, .sends = parts, .receives = {&rows, 1}}); }},
        {"alltoall", [&] { all.Run({.kind = kAllToAll, .sends = sends, .receives = receives}); }},
        {"copy", [&] { device.Run(kernels::Copy{rows, copy}); }},
    };
    if (ThisProcess().launched && device.kind() == DeviceKind::kCpu) {
      jobs.emplace_back("mpi_allreduce", [&] {
        internal::Mpi().Allreduce(MPI_IN_PLACE, whole.data(), static_cast<int>(whole.elements()),
                                  internal::Mpi().float32, internal::Mpi().sum,
                                  internal::Mpi().comm_world);
      });
    }
    Time(world, whole.bytes(), jobs, times);
  }
  return times;
}

}  // namespace weft::bench
