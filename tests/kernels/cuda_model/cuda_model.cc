#include "weft/tests/kernels/cuda_model/cuda_model.h"

#include <absl/log/absl_check.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

namespace weft::testing {
namespace {

using Fault = CudaModelOptions::Fault;

constexpr int kPoison = 0xff;  // This is NaN in every float type, and -1 as an index.
constexpr int kHighPriority = -1;

struct Block {
  std::unique_ptr<void, void (*)(void*)> memory;
  size_t bytes;
  bool freed = false;
};

struct GraphInstance {
  std::shared_ptr<ModelGraph> graph;
  int gpu;
};

struct State {
  CudaModelOptions options;
  StreamModel streams{options.seed};
  std::mutex mutex;
  // No block is used twice, so a late read finds poison and not another tensor.
  std::map<void*, Block> blocks;
  std::map<int, int> graphs_by_gpu;
  EmulatedBlock emulator;
  CudaModelCounts counts;
};

std::unique_ptr<State> state;
thread_local int current_gpu = 0;
thread_local std::shared_ptr<ModelGraph> own_capture;
thread_local int queries_in_a_row = 0;

std::unique_lock<std::mutex> Lock() { return std::unique_lock(state->mutex); }
ModelStream& Of(cudaStream_t stream) { return *reinterpret_cast<ModelStream*>(stream); }
ModelEvent& Of(cudaEvent_t event) { return *reinterpret_cast<ModelEvent*>(event); }

// Some calls are illegal on a thread that is capturing, and they spoil its capture.
bool SpoilsCapture() {
  if (own_capture != nullptr) own_capture->invalid = true;
  return own_capture != nullptr;
}

void Push(cudaStream_t stream, StreamWork work) {
  queries_in_a_row = 0;
  StreamModel::Enqueue(Of(stream), std::move(work));
}

// A host that only glances at the GPU finds no progress, so work runs as late as it can.
cudaError_t Query(const StreamPoint& point) {
  if (!point.reached() && ++queries_in_a_row > 3) state->streams.RunSome();
  return point.reached() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t Synchronize(cudaStream_t stream) {
  if (SpoilsCapture()) return cudaErrorStreamCaptureUnsupported;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  for (;; std::this_thread::yield()) {
    const auto lock = Lock();
    if (Query(Of(stream).End()) == cudaSuccess) return cudaSuccess;
    ABSL_CHECK(std::chrono::steady_clock::now() < deadline) << "a blocking wait would never end";
  }
}

void Poison(const Block& block) {
  // The workspace of cuBLASLt is large, and its model never touches it.
  std::memset(block.memory.get(), kPoison, std::min<size_t>(block.bytes, 4 << 20));
}

cudaError_t Allocate(void** data, size_t bytes, cudaMemPool_t, cudaStream_t stream) {
  const auto lock = Lock();
  if (Of(stream).capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  *data = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  Poison(state->blocks.emplace(*data, Block{{*data, std::free}, bytes}).first->second);
  return cudaSuccess;
}

cudaError_t Free(void* data, cudaStream_t stream) {
  const auto lock = Lock();
  Block& block = state->blocks.at(data);
  ABSL_CHECK(Of(stream).capture == nullptr) << "a capture freed memory that is not its graph's";
  ABSL_CHECK(!std::exchange(block.freed, true)) << "memory was freed twice";
  Push(stream, [&block] {
    Poison(block);
    return true;
  });
  return cudaSuccess;
}

cudaError_t Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                 cudaStream_t stream) {
  CudaModel::Enqueue(stream, [=] {
    std::memcpy(to, from, bytes);
    return true;
  });
  return kind == cudaMemcpyDeviceToHost ? Synchronize(stream) : cudaSuccess;
}

cudaError_t LaunchKernel(const void* function, dim3 blocks, dim3 threads, void** arguments,
                         size_t memory, cudaStream_t stream) {
  if (Of(stream).gpu != current_gpu) return cudaErrorInvalidResourceHandle;
  const auto& kernel = *static_cast<const ModelKernel*>(function);
  std::vector<std::max_align_t> argument(kernel.argument_bytes / sizeof(std::max_align_t) + 1);
  std::memcpy(argument.data(), arguments[0], kernel.argument_bytes);
  const kernels::Grid grid = {static_cast<int>(blocks.x), static_cast<int>(threads.x),
                              static_cast<int64_t>(memory)};
  CudaModel::Enqueue(
      stream,
      [&kernel, argument, grid] {
        kernel.run(argument.data(), grid, state->emulator);
        return true;
      },
      &CudaModelCounts::kernels);
  return cudaSuccess;
}

cudaError_t WaitForEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto lock = Lock();
  const Fault never =
      Of(stream).high_priority ? Fault::kCommunicationNeverWaits : Fault::kComputeNeverWaits;
  if (state->options.fault == never) return cudaSuccess;
  queries_in_a_row = 0;
  if (StreamModel::Wait(Of(stream), Of(event))) return cudaSuccess;
  SpoilsCapture();
  return cudaErrorStreamCaptureIsolation;
}

cudaError_t Attribute(int* value, cudaDeviceAttr attribute, int /*gpu*/) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor         ? 9
           : attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin ? 99 << 10
                                                                  : 1;
  return cudaSuccess;
}

void FillDevices(kernels::CudaRuntime& r) {
  constexpr auto kSucceed = [](auto...) { return cudaSuccess; };
  r.DeviceEnablePeerAccess = kSucceed;
  r.FuncSetAttribute = kSucceed;
  r.GetLastError = [] { return cudaSuccess; };
  r.MemGetInfo = kSucceed;
  r.MemPoolCreate = kSucceed;
  r.MemPoolDestroy = kSucceed;
  r.MemPoolSetAccess = kSucceed;
  r.MemPoolSetAttribute = kSucceed;
  r.MemPoolTrimTo = kSucceed;
  r.DeviceGetAttribute = Attribute;
  r.DeviceCanAccessPeer = [](int* can, int, int) { return *can = 1, cudaSuccess; };
  r.GetDeviceCount = [](int* count) { return *count = state->options.gpus, cudaSuccess; };
  r.GetDevice = [](int* gpu) { return *gpu = current_gpu, cudaSuccess; };
  r.SetDevice = [](int gpu) { return current_gpu = gpu, cudaSuccess; };
  r.GetDeviceProperties = [](cudaDeviceProp* properties, int) {
    std::string_view("a model of a GPU").copy(properties->name, sizeof(properties->name) - 1);
    return cudaSuccess;
  };
  r.HostAlloc = [](void** data, size_t bytes, unsigned) {
    if (SpoilsCapture()) return cudaErrorStreamCaptureUnsupported;
    return *data = std::malloc(bytes), cudaSuccess;
  };
  r.FreeHost = [](void* data) { return std::free(data), cudaSuccess; };
  r.MallocFromPoolAsync = Allocate;
  r.FreeAsync = Free;
}

void FillStreams(kernels::CudaRuntime& r) {
  r.DeviceGetStreamPriorityRange = [](int* lowest, int* highest) {
    return *lowest = 0, *highest = kHighPriority, cudaSuccess;
  };
  r.StreamCreateWithPriority = [](cudaStream_t* stream, unsigned, int priority) {
    const auto lock = Lock();
    *stream = reinterpret_cast<cudaStream_t>(state->streams.MakeStream(current_gpu).get());
    Of(*stream).high_priority = priority == kHighPriority;
    return cudaSuccess;
  };
  r.StreamDestroy = [](cudaStream_t) { return cudaSuccess; };
  r.StreamQuery = [](cudaStream_t stream) {
    const auto lock = Lock();
    return SpoilsCapture() ? cudaErrorStreamCaptureUnsupported : Query(Of(stream).End());
  };
  r.StreamSynchronize = Synchronize;
  r.StreamWaitEvent = WaitForEvent;
  r.EventCreateWithFlags = [](cudaEvent_t* event, unsigned) {
    return *event = reinterpret_cast<cudaEvent_t>(new ModelEvent), cudaSuccess;
  };
  r.EventDestroy = [](cudaEvent_t event) {
    const auto lock = Lock();
    return delete &Of(event), cudaSuccess;
  };
  r.EventRecord = [](cudaEvent_t event, cudaStream_t stream) {
    const auto lock = Lock();
    return StreamModel::Record(Of(event), Of(stream)), cudaSuccess;
  };
  r.EventQuery = [](cudaEvent_t event) {
    const auto lock = Lock();
    if (SpoilsCapture() || Of(event).capture != nullptr) return cudaErrorCapturedEvent;
    return Query(Of(event).point);
  };
  r.MemcpyAsync = Copy;
  r.LaunchKernel = LaunchKernel;
}

void FillGraphs(kernels::CudaRuntime& r) {
  r.StreamBeginCapture = [](cudaStream_t stream, cudaStreamCaptureMode mode) {
    const auto lock = Lock();
    ABSL_CHECK(mode == cudaStreamCaptureModeThreadLocal && own_capture == nullptr);
    StreamModel::BeginCapture(Of(stream));
    own_capture = Of(stream).capture;
    ++state->counts.captures;
    return cudaSuccess;
  };
  r.StreamEndCapture = [](cudaStream_t stream, cudaGraph_t* graph) {
    const auto lock = Lock();
    if (std::exchange(own_capture, nullptr) == nullptr) return cudaErrorStreamCaptureWrongThread;
    const std::shared_ptr<ModelGraph> captured = StreamModel::EndCapture(Of(stream));
    if (captured == nullptr) return cudaErrorStreamCaptureInvalidated;
    *graph = reinterpret_cast<cudaGraph_t>(new GraphInstance{captured, Of(stream).gpu});
    return cudaSuccess;
  };
  r.GraphDestroy = [](cudaGraph_t graph) {
    return delete reinterpret_cast<GraphInstance*>(graph), cudaSuccess;
  };
  r.GraphInstantiateWithFlags = [](cudaGraphExec_t* instance, cudaGraph_t graph, auto) {
    const auto lock = Lock();
    auto* const copy = new GraphInstance(*reinterpret_cast<GraphInstance*>(graph));
    ++state->graphs_by_gpu[copy->gpu];
    return *instance = reinterpret_cast<cudaGraphExec_t>(copy), cudaSuccess;
  };
  r.GraphExecDestroy = [](cudaGraphExec_t instance) {
    const auto lock = Lock();
    const std::unique_ptr<GraphInstance> owned(reinterpret_cast<GraphInstance*>(instance));
    return --state->graphs_by_gpu[owned->gpu], cudaSuccess;
  };
  r.GraphLaunch = [](cudaGraphExec_t instance, cudaStream_t stream) {
    const auto lock = Lock();
    ++state->counts.graph_launches;
    state->streams.Launch(*reinterpret_cast<GraphInstance*>(instance)->graph, Of(stream));
    return cudaSuccess;
  };
}

}  // namespace

CudaModel::CudaModel(const CudaModelOptions& options) : real_(kernels::Cuda()) {
  state = std::make_unique<State>(options);
  kernels::CudaRuntime& runtime = kernels::Cuda() = {};
  FillDevices(runtime);
  FillStreams(runtime);
  FillGraphs(runtime);
  runtime.load_blas = ModelBlas;
  runtime.load_attention = ModelAttention;
  runtime.run_kernel = RunEmulatedKernel;
}

CudaModel::~CudaModel() {
  kernels::Cuda() = real_;
  state = nullptr;
}

CudaModelCounts CudaModel::counts() {
  const auto lock = Lock();
  return state->counts;
}

int64_t CudaModel::live_bytes() {
  const auto lock = Lock();
  size_t bytes = 0;
  for (const auto& [address, block] : state->blocks) bytes += block.freed ? 0 : block.bytes;
  return static_cast<int64_t>(bytes);
}

const CudaModelOptions& CudaModel::options() { return state->options; }

void CudaModel::Enqueue(cudaStream_t stream, StreamWork work, int64_t CudaModelCounts::* count) {
  const auto lock = Lock();
  if (count != nullptr) ++(state->counts.*count);
  Push(stream, std::move(work));
}

int CudaModel::CurrentGpu() { return current_gpu; }

bool CudaModel::IsCommunicationStream(cudaStream_t stream, int gpu) {
  return Of(stream).high_priority && Of(stream).gpu == gpu;
}

bool CudaModel::HasGraphs(int gpu) {
  const auto lock = Lock();
  return state->graphs_by_gpu[gpu] > 0 || own_capture != nullptr;
}

}  // namespace weft::testing
