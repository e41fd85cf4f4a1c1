#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <memory>
#include <optional>

#include "weft/kernels/cuda/cublas_lt.h"
#include "weft/kernels/grid/gemm.h"

namespace weft::kernels {

// Float products on one stream of the current GPU, with the algorithm of each kind remembered.
class Blas {
 public:
  static constexpr int64_t kWorkspaceBytes = 32 << 20;

  // `workspace` is 256-byte aligned, and used by no other stream.
  Blas(const CublasLt& lt, bool allow_tf32, cudaStream_t stream, void* workspace);

  // False if the library has no algorithm for it.
  bool Multiply(const Gemm& gemm);
  // Whether Multiply would reuse an algorithm that it has chosen before.
  bool HasPlanned(const Gemm& gemm) const { return plans_.contains(KindOf(gemm)); }

 private:
  template <typename Handle>
  struct Destroyer {
    cublasStatus_t (*destroy)(Handle);
    void operator()(Handle handle) const { ReportDestroy(destroy(handle)); }
  };
  template <typename Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

  // All that the choice of an algorithm depends on.
  struct Kind {
    GemmShape shape;
    bool bias;
    std::array<uint32_t, 3> alignments;  // Of A, B and C.

    friend bool operator==(const Kind&, const Kind&) = default;
    template <typename H>
    friend H AbslHashValue(H state, const Kind& kind) {
      const GemmShape& s = kind.shape;
      return H::combine(std::move(state), s.batch, s.m, s.n, s.k, s.a.leading, s.b.leading);
    }
  };

  struct Plan {
    Owned<cublasLtMatmulDesc_t> operation;
    Owned<cublasLtMatrixLayout_t> a, b, c;
    std::optional<cublasLtMatmulAlgo_t> algorithm;
  };

  static Kind KindOf(const Gemm& gemm);
  static void ReportDestroy(cublasStatus_t status);

  Plan MakePlan(const Kind& kind, const void* bias) const;
  Owned<cublasLtMatrixLayout_t> MakeLayout(const GemmShape& shape, DType dtype, int64_t rows,
                                           int64_t columns, const GemmFactor& factor) const;
  std::optional<cublasLtMatmulAlgo_t> Choose(const Kind& kind, const Plan& plan) const;

  template <typename Handle, typename Name, typename Value>
  void Set(cublasStatus_t (*set)(Handle, Name, const void*, size_t), Handle handle, Name name,
           Value value) const {
    lt_.Check(set(handle, name, &value, sizeof(value)), "setting a cuBLASLt attribute");
  }

  CublasLt lt_;
  bool allow_tf32_;
  cudaStream_t stream_;
  void* workspace_;
  Owned<cublasLtHandle_t> handle_;
  absl::flat_hash_map<Kind, Plan> plans_;
};

}  // namespace weft::kernels
