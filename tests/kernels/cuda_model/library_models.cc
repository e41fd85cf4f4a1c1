// Models of cuBLASLt and cuDNN, whose work waits in a modelled stream.

#include <cstring>
#include <set>

#include "weft/tests/kernels/conformance/emulated_gpu.h"
#include "weft/tests/kernels/cuda_model/cuda_model.h"

namespace weft::testing {
namespace {

using Fault = CudaModelOptions::Fault;

// Any of cuBLASLt's descriptors. Every attribute that weft sets fits 64 bits.
struct Descriptor {
  cudaDataType_t type = CUDA_R_32F;
  int64_t rows = 0, columns = 0, leading = 0;
  std::map<int, int64_t> attributes;

  int64_t Get(int name, int64_t otherwise = 0) const {
    return attributes.contains(name) ? attributes.at(name) : otherwise;
  }
  DType dtype() const {
    if (type == CUDA_R_16BF || type == CUDA_R_16F)
      return type == CUDA_R_16F ? DType::kF16 : DType::kBF16;
    return type == CUDA_R_64F ? DType::kF64 : DType::kF32;
  }
};

Descriptor& Of(void* handle) { return *static_cast<Descriptor*>(handle); }

template <typename Handle>
cublasStatus_t Create(Handle* handle, Descriptor descriptor = {}) {
  *handle = reinterpret_cast<Handle>(new Descriptor(std::move(descriptor)));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t Multiply(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void*,
                        const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                        cublasLtMatrixLayout_t b_layout, const void* beta, const void*,
                        cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                        const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t stream) {
  const Descriptor &op = Of(operation), &left = Of(a_layout), &out = Of(d_layout);
  const auto factor = [&](int name, const Descriptor& layout) {
    return kernels::GemmFactor{op.Get(name) == CUBLAS_OP_T, layout.leading,
                               layout.Get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
  };
  kernels::Gemm gemm = {.a = a, .b = b, .c = d};
  gemm.shape = {.dtype = left.dtype(),
                .batch = out.Get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1),
                .m = out.rows,
                .n = out.columns,
                .a = factor(CUBLASLT_MATMUL_DESC_TRANSA, left),
                .b = factor(CUBLASLT_MATMUL_DESC_TRANSB, Of(b_layout)),
                .wide_result = out.dtype() != left.dtype()};
  gemm.shape.k = gemm.shape.a.transposed ? left.rows : left.columns;
  gemm.accumulate = op.dtype() == DType::kF64 ? *static_cast<const double*>(beta) == 1
                                              : *static_cast<const float*>(beta) == 1;
  if (op.Get(CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS &&
      CudaModel::options().fault != Fault::kProductsDropTheirBias) {
    gemm.bias = std::bit_cast<const void*>(op.Get(CUBLASLT_MATMUL_DESC_BIAS_POINTER));
  }
  CudaModel::Enqueue(
      stream, [gemm] { return EmulateGemm(gemm), true; }, &CudaModelCounts::products);
  return CUBLAS_STATUS_SUCCESS;
}

class AttentionModel final : public kernels::AttentionLibrary {
 public:
  explicit AttentionModel(cudaStream_t stream) : stream_(stream) {}

  bool HasPlanned(const kernels::FusedAttentionShape& shape) const override {
    return planned_.contains(shape);
  }
  std::optional<int64_t> Plan(const kernels::FusedAttentionShape& shape) override {
    planned_.insert(shape);
    if (CudaModel::options().fault == Fault::kAttentionRefusesHeadsOf64 && shape.dim == 64) {
      return std::nullopt;
    }
    return 0;
  }
  void Run(const kernels::FusedAttention& given, void* /*workspace*/) override {
    kernels::FusedAttention call = given;
    if (CudaModel::options().fault == Fault::kAttentionHasNoWindow) call.shape.band.behind = -1;
    CudaModel::Enqueue(
        stream_, [call] { return EmulateAttention(call), true; }, &CudaModelCounts::attentions);
  }

 private:
  cudaStream_t stream_;
  std::set<kernels::FusedAttentionShape> planned_;
};

}  // namespace

kernels::CublasLt ModelBlas() {
  constexpr auto kCreate = [](auto* handle) { return Create(handle); };
  constexpr auto kDestroy = [](auto* handle) { return delete &Of(handle), CUBLAS_STATUS_SUCCESS; };
  constexpr auto kSet = [](auto* handle, auto name, const void* value, size_t bytes) {
    std::memcpy(&(Of(handle).attributes[name] = 0), value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  };
  return {.create = kCreate,
          .destroy = kDestroy,
          .status_string = [](cublasStatus_t) { return "an error of the model"; },
          .create_operation = [](cublasLtMatmulDesc_t* handle, cublasComputeType_t,
                                 cudaDataType_t scale) { return Create(handle, {scale}); },
          .destroy_operation = kDestroy,
          .set_operation = kSet,
          .create_layout =
              [](cublasLtMatrixLayout_t* handle, cudaDataType_t type, uint64_t rows,
                 uint64_t columns, int64_t leading) {
                return Create(handle, {type, static_cast<int64_t>(rows),
                                       static_cast<int64_t>(columns), leading});
              },
          .destroy_layout = kDestroy,
          .set_layout = kSet,
          .create_preference = kCreate,
          .destroy_preference = kDestroy,
          .set_preference = kSet,
          .heuristic = [](auto, auto, auto, auto, auto, auto, auto, int, auto,
                          int* found) { return *found = 1, CUBLAS_STATUS_SUCCESS; },
          .matmul = Multiply};
}

std::unique_ptr<kernels::AttentionLibrary> ModelAttention(cudaStream_t stream) {
  return std::make_unique<AttentionModel>(stream);
}

}  // namespace weft::testing
