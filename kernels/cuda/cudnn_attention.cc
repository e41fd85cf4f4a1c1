// cuDNN's frontend is slow to compile, so only this file includes it.

#include <cudnn_frontend.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "weft/base/error.h"
#include "weft/kernels/cuda/attention_library.h"
#include "weft/kernels/cuda/open_library.h"
#include "weft/kernels/grid/library_use.h"

void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace weft::kernels {
namespace {

namespace fe = cudnn_frontend;
using Attributes = std::shared_ptr<fe::graph::Tensor_attributes>;
using Strides = FusedAttentionShape::Strides;

constexpr size_t kMostGraphs = 256;

// The numbers by which a graph knows its tensors.
enum Id : uint8_t {
  kQuery = 1,
  kKey,
  kValue,
  kOut,
  kStatistics,
  kBias,
  kQueryLengths,
  kKeyLengths,
  kDOut,
  kDQuery,
  kDKey,
  kDValue,
  kQueryOffsets,
  kKeyOffsets,
  kValueOffsets,
  kOutOffsets,
  kKeyGradOffsets,
  kStatisticsOffsets,
};

void LoadCudnn() {
  static std::once_flag loaded;
  std::call_once(loaded, [] {
    // The frontend looks for the shared runtime by name, even beside the static one.
    OpenCudaLibrary(fmt::format("libcudart.so.{}", CUDART_VERSION / 1000), "cuDNN's CUDA runtime");
    fe::cudnn_dlhandle = OpenCudaLibrary(fmt::format("libcudnn.so.{}", CUDNN_MAJOR),
                                         "cuDNN (set WEFT_CUDNN=0 to do without it)");
  });
}

// Adds one call of attention, or of its gradient, to an empty graph.
class GraphWriter {
 public:
  GraphWriter(fe::graph::Graph& graph, const FusedAttentionShape& shape)
      : graph_(graph), s_(shape) {}

  void Write() {
    graph_
        .set_io_data_type(s_.dtype == DType::kF16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    const Attributes query = LikeQuery(Input(), kQuery, s_.query, kQueryOffsets);
    const Attributes key = LikeKey(Input(), kKey, s_.key, kKeyOffsets);
    const Attributes value = LikeKey(Input(), kValue, s_.value, kValueOffsets);
    if (!s_.backward) {
      auto options = Options<fe::graph::SDPA_attributes>().set_generate_stats(true);
      const auto [out, statistics] = graph_.sdpa(query, key, value, options);
      LikeQuery(out, kOut, s_.out, kOutOffsets)->set_output(true);
      Statistics(statistics)->set_output(true);
      return;
    }
    auto options = Options<fe::graph::SDPA_backward_attributes>().set_deterministic_algorithm(true);
    const auto [dquery, dkey, dvalue] = graph_.sdpa_backward(
        query, key, value, LikeQuery(Input(), kOut, s_.out, kOutOffsets),
        LikeQuery(Input(), kDOut, s_.out, kOutOffsets), Statistics(Input()), options);
    LikeQuery(dquery, kDQuery, s_.out, kOutOffsets)->set_output(true);
    LikeKey(dkey, kDKey, s_.key_grad, kKeyGradOffsets)->set_output(true);
    LikeKey(dvalue, kDValue, s_.key_grad, kKeyGradOffsets)->set_output(true);
  }

 private:
  Attributes Input() { return graph_.tensor(fe::graph::Tensor_attributes()); }

  Attributes Integers(Id id, int64_t count, fe::DataType_t type) {
    Attributes tensor = Input();
    tensor->set_uid(id).set_dim({count, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(type);
    return tensor;
  }

  Attributes Describe(Attributes tensor, Id id, int64_t heads, int64_t tokens, int64_t width,
                      const Strides& strides, Id offsets) {
    tensor->set_uid(id)
        .set_dim({s_.batch, heads, tokens, width})
        .set_stride({strides[0], strides[1], strides[2], 1});
    if (!s_.ragged) return tensor;
    Attributes& shared = offsets_[offsets];
    if (shared == nullptr) shared = Integers(offsets, s_.batch + 1, fe::DataType_t::INT64);
    tensor->set_ragged_offset(shared);
    return tensor;
  }
  Attributes LikeQuery(Attributes tensor, Id id, const Strides& strides, Id offsets) {
    return Describe(std::move(tensor), id, s_.heads(), s_.queries, s_.dim, strides, offsets);
  }
  Attributes LikeKey(Attributes tensor, Id id, const Strides& strides, Id offsets) {
    return Describe(std::move(tensor), id, s_.kv_heads, s_.keys, s_.dim, strides, offsets);
  }
  Attributes Statistics(Attributes tensor) {
    tensor->set_data_type(fe::DataType_t::FLOAT);
    return Describe(std::move(tensor), kStatistics, s_.heads(), s_.queries, 1, s_.statistics(),
                    kStatisticsOffsets);
  }

  Attributes Bias() {
    std::vector<int64_t> dims = {s_.batch, s_.heads(), s_.queries, s_.keys}, strides(4, 1);
    for (int d = 2; d >= 0; --d) {
      if (s_.bias[d] == 0) dims[d] = 1;
      // The stride of a dim of size 1 is never used, but it must still be a multiple of 16 bytes.
      strides[d] = s_.bias[d] != 0 ? s_.bias[d] : (dims[d + 1] * strides[d + 1] + 3) / 4 * 4;
    }
    Attributes tensor = Input();
    tensor->set_uid(kBias).set_dim(dims).set_stride(strides).set_data_type(fe::DataType_t::FLOAT);
    return tensor;
  }

  // Lengths are always given, because without them Hopper's kernels can give NaN in a last tile.
  template <typename T>
  T Options() {
    T options;
    options.set_attn_scale(s_.scale)
        .set_padding_mask(true)
        .set_seq_len_q(Integers(kQueryLengths, s_.batch, fe::DataType_t::INT32))
        .set_seq_len_kv(Integers(kKeyLengths, s_.batch, fe::DataType_t::INT32));
    if (s_.band.bottom_right) options.set_diagonal_alignment(fe::DiagonalAlignment_t::BOTTOM_RIGHT);
    if (s_.band.behind >= 0) options.set_diagonal_band_left_bound(static_cast<int>(s_.band.behind));
    if (s_.band.ahead >= 0) options.set_diagonal_band_right_bound(static_cast<int>(s_.band.ahead));
    if (s_.has_bias) options.set_bias(Bias());
    return options;
  }

  fe::graph::Graph& graph_;
  const FusedAttentionShape& s_;
  std::map<Id, Attributes> offsets_;
};

// `handle` is null for a GPU that is only described.
fe::error_t Build(fe::graph::Graph& graph, const FusedAttentionShape& shape, cudnnHandle_t handle,
                  bool compile) {
  GraphWriter(graph, shape).Write();
  fe::error_t status = graph.validate();
  if (status.is_good()) {
    status =
        handle != nullptr ? graph.build_operation_graph(handle) : graph.build_operation_graph();
  }
  if (status.is_good()) status = graph.create_execution_plans({fe::HeurMode_t::A});
  if (status.is_good()) status = graph.check_support();
  if (status.is_good() && compile) status = graph.build_plans();
  return status;
}

class CudnnAttention final : public AttentionLibrary {
 public:
  explicit CudnnAttention(cudaStream_t stream) {
    LoadCudnn();
    Check(fe::detail::create_handle(&handle_), "cudnnCreate");
    Check(fe::detail::set_stream(handle_, stream), "cudnnSetStream");
  }
  CudnnAttention(const CudnnAttention&) = delete;
  ~CudnnAttention() override {
    graphs_.clear();
    fe::detail::destroy_handle(handle_);
  }

  bool HasPlanned(const FusedAttentionShape& shape) const override {
    return graphs_.contains(shape);
  }

  std::optional<int64_t> Plan(const FusedAttentionShape& shape) override {
    auto found = graphs_.find(shape);
    if (found == graphs_.end()) {
      if (graphs_.size() == kMostGraphs) graphs_.clear();
      auto graph = std::make_unique<fe::graph::Graph>();
      fe::error_t status = Build(*graph, shape, handle_, /*compile=*/true);
      if (status.is_bad()) {
        graph = nullptr;
        // The fallback is many times slower, so it must not go unnoticed.
        if (!std::exchange(warned_, true)) {
          fmt::print(stderr, "weft: attention runs on weft's own kernel, as cuDNN refuses it: {}\n",
                     status.get_message());
        }
      }
      found = graphs_.emplace(shape, std::move(graph)).first;
    }
    if (found->second == nullptr) return std::nullopt;
    return found->second->get_workspace_size();
  }

  void Run(const FusedAttention& call, void* workspace) override {
    std::unordered_map<int64_t, void*> addresses;
    const auto bind = [&](Id id, const void* data) {
      if (data != nullptr) addresses[id] = const_cast<void*>(data);
    };
    bind(kQuery, call.query);
    bind(kKey, call.key);
    bind(kValue, call.value);
    bind(kOut, call.out);
    bind(kStatistics, call.statistics);
    bind(kBias, call.bias);
    bind(kQueryLengths, call.query_lengths);
    bind(kKeyLengths, call.key_lengths);
    bind(kDOut, call.dout);
    bind(kDQuery, call.dquery);
    bind(kDKey, call.dkey);
    bind(kDValue, call.dvalue);
    if (call.shape.ragged) {
      bind(kQueryOffsets, call.offsets->query);
      bind(kKeyOffsets, call.offsets->key);
      bind(kValueOffsets, call.offsets->value);
      bind(kOutOffsets, call.offsets->out);
      bind(kStatisticsOffsets, call.offsets->statistics);
      if (call.shape.backward) bind(kKeyGradOffsets, call.offsets->key_grad);
    }
    fe::error_t status = graphs_.at(call.shape)->execute(handle_, addresses, workspace);
    if (status.is_bad()) FailRun("cuDNN's attention failed: {}", status.get_message());
  }

 private:
  static void Check(cudnnStatus_t status, const char* call) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    FailRun("{} failed: {}", call, fe::detail::get_error_string(status));
  }

  cudnnHandle_t handle_ = nullptr;
  std::map<FusedAttentionShape, std::unique_ptr<fe::graph::Graph>> graphs_;  // Null if refused.
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<AttentionLibrary> LoadCudnnAttention(cudaStream_t stream) {
  if (!WantsCudnn()) return nullptr;
  return std::make_unique<CudnnAttention>(stream);
}

int64_t BuildCudnnAttention(const FusedAttentionShape& shape, std::string_view gpu, int sm_version,
                            bool compile) {
  LoadCudnn();
  const auto properties = std::make_shared<fe::DeviceProperties>();
  fe::error_t status = properties->deserialize(std::vector<uint8_t>(gpu.begin(), gpu.end()));
  fe::graph::Graph graph;
  graph.set_device_properties(properties).set_sm_version(sm_version);
  if (status.is_good()) status = Build(graph, shape, nullptr, compile);
  if (status.is_bad()) FailRun("cuDNN refuses the graph: {}", status.get_message());
  return compile ? graph.get_workspace_size() : 0;
}

}  // namespace weft::kernels
