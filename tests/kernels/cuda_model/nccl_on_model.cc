// The NCCL checker on modelled streams. A group reads its inputs when its stream reaches it, and
// holds that stream until its peers have reached theirs.

#include "weft/comm/threads/launch_threads.h"
#include "weft/tests/comm/nccl_checker/nccl_rules.h"
#include "weft/tests/kernels/cuda_model/cuda_model.h"

namespace weft::testing {
namespace {

// Rank r has GPU r.
class ModelSide final : public NcclSide {
 public:
  using NcclSide::NcclSide;

  std::string_view CheckInit() override {
    return CudaModel::CurrentGpu() == rank ? "" : "a communicator was made on another rank's GPU";
  }
  std::string_view CheckStream(internal::CudaStream stream) override {
    stream_ = static_cast<cudaStream_t>(stream);
    return CudaModel::IsCommunicationStream(stream_, rank) ? "" : "a call went to the wrong stream";
  }
  std::string_view CheckEnd() override {
    return CudaModel::HasGraphs(rank) ? "a communicator's end waits for the graphs that use it"
                                      : "";
  }

  void Launch(NcclGroup launched) override {
    CudaModel::Enqueue(stream_, [this, launched, begun = int64_t{0}]() mutable {
      if (const std::lock_guard lock(network.mutex); aborting) return true;
      if (begun == 0) begun = Begin(std::move(launched));
      if (const std::lock_guard lock(network.mutex); network.streams.finished(rank) < begun) {
        return false;
      }
      Deliver(begun);
      return true;
    });
  }

 private:
  cudaStream_t stream_ = nullptr;
};

}  // namespace

void LaunchOnCudaModel(LaunchOptions options, const std::function<void(World&)>& program) {
  options.device = DeviceKind::kCuda;
  NcclNetwork network(options.ranks);
  std::deque<ModelSide> sides;
  for (int rank = 0; rank < options.ranks; ++rank) sides.emplace_back(network, rank);
  const internal::FakeNccl nccl = {NcclSide::Api()};
  const auto entered = [&](World& world) {
    sides[world.rank()].Enter();
    program(world);
  };
  try {
    internal::LaunchThreads(options, entered, &nccl);
  } catch (const std::exception&) {
    if (network.violation.empty()) throw;
  }
  sides.clear();
  if (!network.violation.empty()) throw std::logic_error(network.violation);
}

}  // namespace weft::testing
