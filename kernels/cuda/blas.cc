#include "weft/kernels/cuda/blas.h"

#include <algorithm>
#include <cstdio>
#include <limits>

namespace weft::kernels {
namespace {

constexpr size_t kMostPlans = 1024;

cudaDataType_t CudaType(DType dtype) {
  switch (dtype) {
    case DType::kF64:
      return CUDA_R_64F;
    case DType::kBF16:
      return CUDA_R_16BF;
    case DType::kF16:
      return CUDA_R_16F;
    default:
      return CUDA_R_32F;
  }
}

// The largest power of two, up to 256, that divides the address of every matrix of a batch.
uint32_t Alignment(const void* data, int64_t batch_bytes) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(data) | batch_bytes | 256;
  return static_cast<uint32_t>(bits & -bits);
}

GemmFactor DenseResult(const GemmShape& s) { return {false, s.m, s.batch > 1 ? s.m * s.n : 0}; }

}  // namespace

Blas::Blas(const CublasLt& lt, bool allow_tf32, cudaStream_t stream, void* workspace)
    : lt_(lt), allow_tf32_(allow_tf32), stream_(stream), workspace_(workspace) {
  cublasLtHandle_t handle = nullptr;
  lt_.Check(lt_.create(&handle), "cublasLtCreate");
  handle_ = {handle, {lt_.destroy}};
}

void Blas::ReportDestroy(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  std::fprintf(stderr, "weft: releasing a cuBLASLt resource failed with status %d\n", status);
}

Blas::Kind Blas::KindOf(const Gemm& gemm) {
  const GemmShape& s = gemm.shape;
  const int size = SizeOf(s.dtype);
  // The bias has no alignment of its own among the preferences; the result's must hold for it.
  return {s,
          gemm.bias != nullptr,
          {Alignment(gemm.a, s.a.batch_stride * size), Alignment(gemm.b, s.b.batch_stride * size),
           std::min(Alignment(gemm.c, DenseResult(s).batch_stride * SizeOf(s.result_dtype())),
                    Alignment(gemm.bias, 0))}};
}

bool Blas::Multiply(const Gemm& gemm) {
  const GemmShape& s = gemm.shape;
  const int64_t largest = std::max({s.batch, s.m, s.n, s.k, s.a.leading, s.b.leading});
  if (largest > std::numeric_limits<int32_t>::max()) return false;
  const Kind kind = KindOf(gemm);
  auto found = plans_.find(kind);
  if (found == plans_.end()) {
    if (plans_.size() == kMostPlans) plans_.clear();
    found = plans_.emplace(kind, MakePlan(kind, gemm.bias)).first;
  }
  const Plan& plan = found->second;
  if (!plan.algorithm) return false;

  if (kind.bias) {
    Set(lt_.set_operation, plan.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
  }
  const double doubles[] = {1, 0};
  const float floats[] = {1, 0};
  const auto scalar = [&](int i) -> const void* {
    if (s.dtype == DType::kF64) return &doubles[i];
    return &floats[i];
  };
  const cublasStatus_t status =
      lt_.matmul(handle_.get(), plan.operation.get(), scalar(0), gemm.a, plan.a.get(), gemm.b,
                 plan.b.get(), scalar(gemm.accumulate ? 0 : 1), gemm.c, plan.c.get(), gemm.c,
                 plan.c.get(), &*plan.algorithm, workspace_, kWorkspaceBytes, stream_);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  lt_.Check(status, "cublasLtMatmul");
  return true;
}

Blas::Plan Blas::MakePlan(const Kind& kind, const void* bias) const {
  const GemmShape& s = kind.shape;
  const bool tf32 = allow_tf32_ && s.dtype == DType::kF32;
  const cublasComputeType_t compute = s.dtype == DType::kF64 ? CUBLAS_COMPUTE_64F
                                      : tf32                 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                             : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t operation = nullptr;
  lt_.Check(lt_.create_operation(&operation, compute, CudaType(Widened(s.dtype))),
            "cublasLtMatmulDescCreate");
  Plan plan;
  plan.operation = {operation, {lt_.destroy_operation}};
  Set(lt_.set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSA,
      s.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  Set(lt_.set_operation, operation, CUBLASLT_MATMUL_DESC_TRANSB,
      s.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (kind.bias) {
    Set(lt_.set_operation, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    Set(lt_.set_operation, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  plan.a = MakeLayout(s, s.dtype, s.m, s.k, s.a);
  plan.b = MakeLayout(s, s.dtype, s.k, s.n, s.b);
  plan.c = MakeLayout(s, s.result_dtype(), s.m, s.n, DenseResult(s));
  plan.algorithm = Choose(kind, plan);
  return plan;
}

Blas::Owned<cublasLtMatrixLayout_t> Blas::MakeLayout(const GemmShape& shape, DType dtype,
                                                     int64_t rows, int64_t columns,
                                                     const GemmFactor& factor) const {
  // A layout describes the matrix as it is stored, before any transposition.
  if (factor.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  lt_.Check(lt_.create_layout(&layout, CudaType(dtype), rows, columns, factor.leading),
            "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> owned = {layout, {lt_.destroy_layout}};
  if (shape.batch > 1) {
    Set(lt_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(shape.batch));
    Set(lt_.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, factor.batch_stride);
  }
  return owned;
}

std::optional<cublasLtMatmulAlgo_t> Blas::Choose(const Kind& kind, const Plan& plan) const {
  cublasLtMatmulPreference_t preference = nullptr;
  lt_.Check(lt_.create_preference(&preference), "cublasLtMatmulPreferenceCreate");
  const Owned<cublasLtMatmulPreference_t> owned = {preference, {lt_.destroy_preference}};
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    Set(lt_.set_preference, preference, name, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  // The other schemes round partial sums to the result's dtype.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, kind.alignments[0]);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, kind.alignments[1]);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, kind.alignments[2]);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, kind.alignments[2]);

  cublasLtMatmulHeuristicResult_t best = {};
  int count = 0;
  const cublasStatus_t status =
      lt_.heuristic(handle_.get(), plan.operation.get(), plan.a.get(), plan.b.get(), plan.c.get(),
                    plan.c.get(), preference, 1, &best, &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
  lt_.Check(status, "cublasLtMatmulAlgoGetHeuristic");
  if (count == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
  return best.algo;
}

}  // namespace weft::kernels
