// cuBLASLt makes and checks descriptors without a GPU. So these tests keep the real library for
// those, replace the calls that need a GPU, and read back what such a call would have been given.

#include "weft/kernels/cuda/blas.h"

#include <dlfcn.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace weft::kernels {
namespace {

struct Matrix {
  uint32_t type;
  uint64_t rows, columns;
  int64_t leading;
  int32_t batch;
  int64_t batch_stride;

  friend bool operator==(const Matrix&, const Matrix&) = default;
};

struct Seen {
  int algorithms = 1;
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  int searches = 0;
  std::array<uint32_t, 4> alignments;
  uint32_t reductions, epilogue;
  int32_t compute, transpose_a, transpose_b;
  Matrix a, b, d;
  const void* bias;
  double alpha, beta;
} seen;

template <typename Value, typename Handle, typename Name>
Value Get(const char* getter, Handle handle, Name name) {
  Dl_info library;
  REQUIRE(dladdr(reinterpret_cast<void*>(CublasLt::Load().matmul), &library) != 0);
  const auto get = reinterpret_cast<cublasStatus_t (*)(Handle, Name, void*, size_t, size_t*)>(
      dlsym(dlopen(library.dli_fname, RTLD_NOW), getter));
  Value value = {};
  size_t written = 0;
  REQUIRE(get(handle, name, &value, sizeof(value), &written) == CUBLAS_STATUS_SUCCESS);
  return value;
}

Matrix Describe(cublasLtMatrixLayout_t layout) {
  const char* get = "cublasLtMatrixLayoutGetAttribute";
  return {Get<uint32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
          Get<uint64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          Get<uint64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          Get<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD),
          Get<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
          Get<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
}

Blas WatchedBlas(bool allow_tf32 = false) {
  seen = {};
  CublasLt lt = CublasLt::Load();
  lt.create = [](cublasLtHandle_t*) { return CUBLAS_STATUS_SUCCESS; };
  lt.heuristic = [](auto, auto, auto, auto, auto, auto, cublasLtMatmulPreference_t preference, int,
                    cublasLtMatmulHeuristicResult_t*, int* count) {
    const auto get = [&](cublasLtMatmulPreferenceAttributes_t name) {
      return Get<uint32_t>("cublasLtMatmulPreferenceGetAttribute", preference, name);
    };
    seen.alignments = {get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                       get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                       get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
                       get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)};
    seen.reductions = get(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
    ++seen.searches;
    *count = seen.algorithms;
    return CUBLAS_STATUS_SUCCESS;
  };
  lt.matmul = [](auto, cublasLtMatmulDesc_t operation, const void* alpha, auto, auto a, auto,
                 auto b, const void* beta, auto, auto, auto, auto d, auto...) {
    const char* get = "cublasLtMatmulDescGetAttribute";
    seen.compute = Get<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
    seen.transpose_a = Get<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_TRANSA);
    seen.transpose_b = Get<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_TRANSB);
    seen.epilogue = Get<uint32_t>(get, operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
    seen.bias = Get<const void*>(get, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    const bool wide = Get<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_64F;
    seen.alpha = wide ? *static_cast<const double*>(alpha) : *static_cast<const float*>(alpha);
    seen.beta = wide ? *static_cast<const double*>(beta) : *static_cast<const float*>(beta);
    seen.a = Describe(a);
    seen.b = Describe(b);
    seen.d = Describe(d);
    return seen.status;
  };
  return {lt, allow_tf32, nullptr, nullptr};
}

alignas(256) char memory[1024];

Gemm Linear(DType dtype, int64_t batch = 1) {
  const GemmFactor weight = {true, 24, 0};
  const GemmFactor input = {false, 16, batch > 1 ? 136 : 0};
  return {{dtype, batch, 32, 8, 16, weight, input}, memory, memory + 256, nullptr, memory + 512};
}

TEST_CASE("cuBLASLt is told the stored shapes, the batch, the bias and the real alignments") {
  Blas blas = WatchedBlas();
  Gemm gemm = Linear(DType::kBF16, 3);
  gemm.a = memory + 2;
  gemm.bias = memory + 64;
  REQUIRE(blas.Multiply(gemm));
  CHECK(seen.a == Matrix{CUDA_R_16BF, 16, 32, 24, 3, 0});
  CHECK(seen.b == Matrix{CUDA_R_16BF, 16, 8, 16, 3, 136});
  CHECK(seen.d == Matrix{CUDA_R_16BF, 32, 8, 32, 3, 256});
  CHECK(seen.transpose_a == CUBLAS_OP_T);
  CHECK(seen.transpose_b == CUBLAS_OP_N);
  CHECK(seen.epilogue == CUBLASLT_EPILOGUE_BIAS);
  CHECK(seen.alignments == std::array<uint32_t, 4>{2, 16, 64, 64});
  CHECK(seen.reductions == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);

  gemm.bias = memory + 192;
  REQUIRE(blas.Multiply(gemm));
  CHECK(seen.bias == gemm.bias);
  CHECK(seen.searches == 1);
  CHECK(blas.HasPlanned(gemm));
  gemm.a = memory;
  CHECK_FALSE(blas.HasPlanned(gemm));
  REQUIRE(blas.Multiply(gemm));
  CHECK(seen.searches == 2);
  gemm.shape.wide_result = true;
  REQUIRE(blas.Multiply(gemm));
  CHECK((seen.a.type == CUDA_R_16BF && seen.d.type == CUDA_R_32F));
}

TEST_CASE("products are computed in f32 or f64, and in TF32 only on request") {
  for (const bool tf32 : {false, true}) {
    Blas blas = WatchedBlas(tf32);
    const std::pair<DType, int32_t> cases[] = {
        {DType::kF32, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F},
        {DType::kF64, CUBLAS_COMPUTE_64F},
        {DType::kBF16, CUBLAS_COMPUTE_32F},
        {DType::kF16, CUBLAS_COMPUTE_32F}};
    for (const auto& [dtype, compute] : cases) {
      REQUIRE(blas.Multiply(Linear(dtype)));
      CHECK(seen.compute == compute);
      CHECK(seen.epilogue == CUBLASLT_EPILOGUE_DEFAULT);
      CHECK(seen.alpha == 1);
      CHECK(seen.beta == 0);
    }
  }
}

TEST_CASE("a product that cuBLASLt cannot do is handed back, and one that fails is an error") {
  Blas blas = WatchedBlas();
  CHECK_FALSE(blas.Multiply(Linear(DType::kF32, int64_t{1} << 31)));
  seen.algorithms = 0;
  CHECK_FALSE(blas.Multiply(Linear(DType::kF16)));
  seen.algorithms = 1;
  seen.status = CUBLAS_STATUS_NOT_SUPPORTED;
  CHECK_FALSE(blas.Multiply(Linear(DType::kF32)));
  seen.status = CUBLAS_STATUS_EXECUTION_FAILED;
  CHECK_THROWS_WITH(blas.Multiply(Linear(DType::kF32)),
                    Catch::Matchers::StartsWith("cublasLtMatmul failed: "));
}

}  // namespace
}  // namespace weft::kernels
