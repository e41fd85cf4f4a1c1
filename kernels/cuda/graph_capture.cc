#include "weft/kernels/cuda/graph_capture.h"

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/kernels/cuda/runtime.h"

namespace weft::kernels {
namespace {

// Blocks are aligned as the pool's are, and an empty one has an address of its own.
int64_t ArenaBytes(int64_t bytes) { return (std::max<int64_t>(bytes, 1) + 255) / 256 * 256; }

}  // namespace

void* GraphCapture::Allocate(int64_t bytes) {
  requested_ += ArenaBytes(bytes);
  if (capturing_ == nullptr) return pool_.Allocate(bytes);
  const std::lock_guard lock(mutex_);
  Graph& graph = *capturing_;
  if (graph.used + ArenaBytes(bytes) > graph.size) {
    FailRun("a step that is captured as a CUDA graph needs more than the {} bytes of its first run",
            graph.size);
  }
  ++graph.owners;
  return graph.arena + std::exchange(graph.used, graph.used + ArenaBytes(bytes));
}

void GraphCapture::Free(void* data) noexcept {
  const std::lock_guard lock(mutex_);
  FreeBlock(data);
}

void GraphCapture::FreeBlock(void* data) {
  const auto holds = [&](const Graph& graph) {
    return std::greater_equal<void*>()(data, graph.arena) &&
           std::less<void*>()(data, graph.arena + graph.size);
  };
  const auto graph = std::ranges::find_if(graphs_, holds);
  if (capturing_ != nullptr && !holds(*capturing_)) {
    capturing_->kept.push_back(data);
  } else if (graph == graphs_.end()) {
    pool_.Free(data);
  } else if (--graph->owners == 0) {
    pool_.Free(graph->arena);
    graphs_.erase(graph);
  }
}

void GraphCapture::Upload(const void* host, void* device, int64_t bytes) {
  if (capturing_ == nullptr || bytes == 0) {
    requested_ += ArenaBytes(bytes);
    return ring_.Upload(host, device, bytes);
  }
  // The bytes reach the arena once, after the capture. Each launch copies them from there, since
  // the step may write over its own copy.
  void* constant = Allocate(bytes);
  Free(constant);
  capturing_->uploads.emplace_back(constant, std::string(static_cast<const char*>(host), bytes));
  CheckCuda(
      Cuda().MemcpyAsync(device, constant, bytes, cudaMemcpyDeviceToDevice, streams_.compute()),
      "cudaMemcpyAsync");
}

void GraphCapture::NoteCommunication() {
  if (capturing_ != nullptr) capturing_->uses_communication = true;
}

int64_t GraphCapture::Measure(const std::function<void()>& step) {
  const int64_t before = requested_;
  step();
  return ArenaBytes(requested_ - before);
}

void GraphCapture::SetCapturing(Graph* graph) {
  const std::lock_guard lock(mutex_);
  capturing_ = graph;
  streams_.set_capturing(graph != nullptr);
}

GraphCapture::Graph& GraphCapture::Capture(int64_t arena_bytes, const std::function<void()>& step) {
  auto* const arena = static_cast<std::byte*>(pool_.Allocate(arena_bytes));
  std::unique_lock lock(mutex_);
  Graph& graph = graphs_.emplace_back(Graph{arena, arena_bytes});
  lock.unlock();
  const cudaStream_t compute = streams_.compute();
  try {
    SetCapturing(&graph);
    // Other ranks may be threads of this process, and their calls must stay legal.
    CheckCuda(Cuda().StreamBeginCapture(compute, cudaStreamCaptureModeThreadLocal),
              "cudaStreamBeginCapture");
    step();
    streams_.Bind();
    if (graph.uses_communication) {
      const OwnedEvent joined = MakeEvent();
      CheckCuda(Cuda().EventRecord(joined.get(), streams_.get(Stream::kCommunication)),
                "cudaEventRecord");
      CheckCuda(Cuda().StreamWaitEvent(compute, joined.get(), cudaEventWaitDefault),
                "cudaStreamWaitEvent");
    }
    cudaGraph_t captured = nullptr;
    const cudaError_t ended = Cuda().StreamEndCapture(compute, &captured);
    const CudaOwned<cudaGraph_t> description(captured);
    SetCapturing(nullptr);
    CheckCuda(ended, "cudaStreamEndCapture");
    // Instantiating may load kernels.
    streams_.AwaitBeforeLoading();
    cudaGraphExec_t instance = nullptr;
    CheckCuda(Cuda().GraphInstantiateWithFlags(&instance, captured, 0), "cudaGraphInstantiate");
    graph.instance.reset(instance);
    for (const auto& [address, bytes] : std::exchange(graph.uploads, {})) {
      ring_.Upload(bytes.data(), address, std::ssize(bytes));
    }
  } catch (...) {
    if (capturing_ != nullptr) EndFailedCapture();
    Release(graph);
    throw;
  }
  return graph;
}

void GraphCapture::EndFailedCapture() noexcept {
  // A stream stays in its capture until that is ended, even if the end reports an error.
  cudaGraph_t captured = nullptr;
  if (Cuda().StreamEndCapture(streams_.compute(), &captured) != cudaSuccess) {
    static_cast<void>(Cuda().GetLastError());
  }
  const CudaOwned<cudaGraph_t> dropped(captured);
  SetCapturing(nullptr);
}

void GraphCapture::Launch(const Graph& graph) {
  if (graph.instance == nullptr) FailRun("a CUDA graph cannot run after its launch has failed");
  streams_.Bind();
  CheckCuda(Cuda().GraphLaunch(graph.instance.get(), streams_.compute()), "cudaGraphLaunch");
}

void GraphCapture::Release(Graph& graph) noexcept {
  graph.instance.reset();
  const std::lock_guard lock(mutex_);
  for (void* block : std::exchange(graph.kept, {})) FreeBlock(block);
  FreeBlock(graph.arena);
}

void GraphCapture::DropAll() noexcept {
  if (capturing_ != nullptr) EndFailedCapture();
  const std::lock_guard lock(mutex_);
  for (Graph& graph : graphs_) graph.instance.reset();
}

}  // namespace weft::kernels
