#include "weft/trace/measure.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "weft/base/error.h"
#include "weft/kernels/builtin/attention.h"
#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/cpu/memory_limit.h"

namespace weft {
namespace {

// Problems double until they take this long, so that slow and fast devices both get a fair size.
constexpr double kLongEnough = 0.1;
constexpr int kRounds = 5;

// Work of some size, and how many FLOPs, bytes or calls it amounts to.
struct Trial {
  double amount;
  std::function<void()> run;
};

class Meter {
 public:
  explicit Meter(World& world) : world_(world), device_(world.device()), ranks_(world.size()) {
    std::iota(ranks_.begin(), ranks_.end(), 0);
  }

  // Times the three products of a linear layer's training step, over more weights than a cache
  // holds.
  double MatmulFlops(DType dtype) {
    return Rate(128, 8192, [&](int64_t width) -> Trial {
      constexpr int64_t kLayers = 4;
      const int64_t rows = std::max<int64_t>(256, width / 4);
      const Tensor x = Filled({rows, width}, dtype), dx = Filled({rows, width}, dtype);
      const Tensor y = Filled({rows, 4 * width}, dtype);
      const Shape stack = {kLayers * width, 4 * width};
      const Tensor weights = Filled(stack, dtype), grads = Filled(stack, dtype);
      return {
          6.0 * static_cast<double>(rows * weights.elements()), [=, this] {
            for (int64_t first = 0; first < stack[0]; first += width) {
              const Tensor weight = weights.Narrow(0, first, width);
              device_.Run(kernels::Matmul{x, weight, {}, y});
              device_.Run(kernels::Matmul{y, weight.Transpose(0, 1), {}, dx});
              device_.Run(kernels::Matmul{x.Transpose(0, 1), y, {}, grads.Narrow(0, first, width)});
            }
          }};
    });
  }

  // Times the forward and backward passes, which a trace counts as seven products.
  double AttentionFlops(DType dtype) {
    return Rate(32, 8192, [&](int64_t length) -> Trial {
      constexpr int64_t kBatch = 8, kHeads = 16, kDim = 64;
      const auto queries = [&] { return Filled({kBatch, length, kHeads, 1, kDim}, dtype); };
      const auto keys = [&] { return Filled({kBatch, length, kHeads, kDim}, dtype); };
      const kernels::AttentionTensors tensors = {
          .query = queries(),
          .key = keys(),
          .value = keys(),
          .out = queries(),
          .log_sum_exp = Filled({kBatch, length, kHeads, 1}, Widened(dtype))};
      return {7.0 * static_cast<double>((length + 1) * tensors.query.elements()),
              [=, this, dout = queries(), dquery = queries(), dkey = keys(), dvalue = keys()] {
                device_.Run(kernels::Attention{{}, tensors});
                device_.Run(kernels::AttentionGrad{{}, tensors, dout, dquery, dkey, dvalue});
              }};
    });
  }

  double MemoryBandwidth() {
    return Rate(1 << 22, 1 << 25, [&](int64_t elements) -> Trial {
      const Tensor a = Filled({elements}), b = Filled({elements});
      return {3.0 * static_cast<double>(a.bytes()),
              [=, this] { device_.Run(kernels::Binary{kernels::BinaryFn::kAdd, a, b, a}); }};
    });
  }

  double LaunchSeconds() {
    const Tensor x = Filled({8});
    return SecondsEach(
        [&] { device_.Run(kernels::Copy{x, Tensor::Empty(x.device(), x.shape(), x.dtype())}); });
  }

  // Returns the figures under which the cost model gives an all-reduce its measured time.
  Cluster::Link Link(double launch_seconds) {
    const int others = world_.size() - 1;
    const Tensor one = Tensor::Full(world_.device(), {1}, 0, DType::kF32);
    const double round_trip = SecondsEach([&] { world_.all().AllReduce(one); });
    const double bandwidth = Rate(1 << 20, 1 << 24, [&](int64_t elements) -> Trial {
      const Tensor x = Tensor::Full(world_.device(), {elements}, 0, DType::kF32);
      return {2.0 * static_cast<double>(x.bytes()) * others / world_.size(),
              [=, this] { world_.all().AllReduce(x); }};
    });
    return {std::max(0.0, round_trip - launch_seconds) / (2 * others), bandwidth};
  }

 private:
  // The values are small, so that nothing overflows however often a trial runs.
  Tensor Filled(const Shape& shape, DType dtype = DType::kF32) {
    return Tensor::Full(world_.device(), shape, 1.0 / 64, dtype);
  }

  // Returns the slowest rank's time on every rank.
  double Seconds(const std::function<void()>& run) {
    using Clock = std::chrono::steady_clock;
    world_.all().Barrier();
    world_.device().Synchronize();
    const Clock::time_point start = Clock::now();
    run();
    world_.device().Synchronize();
    const std::chrono::nanoseconds own = Clock::now() - start;
    int64_t slowest = 1;
    for (const std::string& time : world_.GatherMessages(ranks_, std::to_string(own.count()))) {
      slowest = std::max<int64_t>(slowest, std::stoll(time));
    }
    return static_cast<double>(slowest) * 1e-9;
  }

  // A job gets the usual rate and not the best, so this takes the median round.
  double Rate(int64_t size, int64_t largest, const std::function<Trial(int64_t)>& make) {
    for (;; size *= 2) {
      const Trial trial = make(size);
      trial.run();  // Compiles kernels and touches pages.
      std::vector<double> seconds = {Seconds(trial.run)};
      if (seconds[0] < kLongEnough && size < largest) continue;
      while (seconds.size() < kRounds) seconds.push_back(Seconds(trial.run));
      std::ranges::sort(seconds);
      return trial.amount / seconds[kRounds / 2];
    }
  }

  double SecondsEach(const std::function<void()>& call) {
    return 1 / Rate(16, 4096, [&](int64_t calls) -> Trial {
             return {static_cast<double>(calls), [&call, calls] {
                       for (int64_t i = 0; i < calls; ++i) call();
                     }};
           });
  }

  World& world_;
  Device& device_;
  std::vector<int> ranks_;
};

}  // namespace

Cluster MeasureCluster(World& world) {
  if (world.size() < 2) Fail("measuring the link between ranks needs 2 of them or more, not 1");
  const bool cpu = world.default_device() == DeviceKind::kCpu;
  Meter meter(world);
  Cluster cluster = {
      .name = "measured",
      .memory_bytes = cpu ? kernels::MemoryLimit() / world.size() : 0,
      .memory_bandwidth = meter.MemoryBandwidth(),
      .launch_seconds = meter.LaunchSeconds(),
      .gpus_per_node = world.size(),
      .overlap = !cpu,
      .sources = {fmt::format("Measured with {} {} ranks busy at once; peak_flops is what "
                              "products reached, and between_nodes is a copy of inside_node",
                              world.size(), world.default_device())}};
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kBF16, DType::kF16}) {
    cluster.peak_flops[dtype] = meter.MatmulFlops(dtype);
    cluster.attention_flops[dtype] = meter.AttentionFlops(dtype);
  }
  cluster.inside_node = cluster.between_nodes = meter.Link(cluster.launch_seconds);
  return cluster;
}

}  // namespace weft
