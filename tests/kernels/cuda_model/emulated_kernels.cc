// weft's kernels as the CUDA model runs them. They go through the real CudaBackend, but their
// programs are built for the emulator and not by nvcc.

#include "weft/base/error.h"
#include "weft/kernels/builtin/attention.h"
#include "weft/kernels/builtin/attention_bias_grad.h"
#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/builtin/attention_merge.h"
#include "weft/kernels/builtin/attention_spans.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/combine.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/builtin/cross_entropy.h"
#include "weft/kernels/builtin/cumsum.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/floor_division.h"
#include "weft/kernels/builtin/indexing.h"
#include "weft/kernels/builtin/iota.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/builtin/norm.h"
#include "weft/kernels/builtin/optimizers.h"
#include "weft/kernels/builtin/place_rows.h"
#include "weft/kernels/builtin/random.h"
#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/builtin/rotary.h"
#include "weft/kernels/builtin/row_updates.h"
#include "weft/kernels/builtin/running_product.h"
#include "weft/kernels/builtin/smoothed_loss.h"
#include "weft/kernels/builtin/softmax.h"
#include "weft/kernels/builtin/sort.h"
#include "weft/kernels/builtin/special.h"
#include "weft/kernels/builtin/sum_squares.h"
#include "weft/kernels/builtin/swiglu.h"
#include "weft/kernels/builtin/token_rows.h"
#include "weft/kernels/builtin/tril.h"
#include "weft/kernels/builtin/unary.h"
#include "weft/kernels/builtin/where.h"
#include "weft/kernels/cuda/cuda_backend.h"
#include "weft/kernels/exact/bins.h"
#include "weft/kernels/exact/canonicalize.h"
#include "weft/kernels/exact/grid_matmul.h"
#include "weft/kernels/exact/grid_sum.h"
#include "weft/kernels/exact/scaling.h"
#include "weft/tests/kernels/conformance/emulated_gpu.h"
#include "weft/tests/kernels/cuda_model/cuda_model.h"

namespace weft::kernels {
namespace {

using testing::EmulatedBlock;
using testing::ModelKernel;

// A Backend of grid/grid_loops.h.
class ModelBackend {
 public:
  explicit ModelBackend(CudaBackend& real) : real_(real) {}

  template <typename Program>
  void Launch(const Grid& grid, const Program& program) {
    static constexpr ModelKernel kKernel = {
        sizeof(Program), [](const void* argument, const Grid& launched, EmulatedBlock& block) {
          for (int number = 0; number < launched.blocks; ++number) {
            block.Run(launched, number, Program::kUsesBarriers,
                      *static_cast<const Program*>(argument));
          }
        }};
    real_.LaunchKernel(&kKernel, grid, &program);
  }
  void SortPairs(const SortablePairs& pairs) {
    testing::CudaModel::Enqueue(real_.streams().compute(),
                                [pairs] { return testing::EmulatedGpu::SortPairs(pairs), true; });
  }

  int max_blocks() const { return real_.max_blocks(); }
  void* Allocate(int64_t bytes) { return real_.Allocate(bytes); }
  void Free(void* data) { real_.Free(data); }
  void Upload(const void* host, void* device, int64_t bytes) { real_.Upload(host, device, bytes); }
  void Download(const void* device, void* host, int64_t bytes) {
    real_.Download(device, host, bytes);
  }
  bool Multiply(const Gemm& gemm) { return real_.Multiply(gemm); }
  bool Attend(const FusedAttention& call) { return real_.Attend(call); }
  void Reach(const Tensor& tensor) { real_.Reach(tensor); }
  BadIndex* bad_index() { return real_.bad_index(); }

 private:
  CudaBackend& real_;
};

template <typename... Kernels>
bool RunByName(CudaBackend& real, std::string_view name, const void* kernel) {
  ModelBackend backend(real);
  GridLoops<ModelBackend> loops(backend);
  return ((name == Kernels::kName && (loops.Run(*static_cast<const Kernels*>(kernel)), true)) ||
          ...);
}

bool RunBuiltIn(CudaBackend& real, std::string_view name, const void* kernel) {
  return RunByName<Adagrad, AdagradOnRows, AdamW, ArgReduce, Attention, AttentionBiasGrad,
                   AttentionGrad, AttentionMerge, AttentionSpans, Binary, BinaryScalar, Combine,
                   Copy, CopyAll, CrossEntropy, CrossEntropyGrad, Cumsum, DotTokenRows, Dropout,
                   Fill, FloorDivision, Gather, IndexAdd, IndexSelect, Iota, Matmul, MergeRows,
                   Norm, NormGrad, NormWeightGrad, PlaceRows, Random, Reduce, Rotary,
                   RunningProduct, ScatterAdd, Sgd, SgdOnRows, SmoothedLoss, SmoothedLossGrad,
                   Softmax, SoftmaxGrad, Sort, Special, SpreadTokens, SumSquaresAll, SumTokenRows,
                   SwiGlu, SwiGluGrad, Tril, Unary, Where>(real, name, kernel) ||
         RunByName<AddToBins, Canonicalize, FinishGridSum, GridMatmul, GridSum, LeadingPower,
                   RaiseBins, RoundBins, ScaleFactor, UnscaleProduct>(real, name, kernel);
}

}  // namespace
}  // namespace weft::kernels

void weft::testing::RunEmulatedKernel(kernels::CudaBackend& backend, std::string_view name,
                                      const void* kernel) {
  if (!kernels::RunBuiltIn(backend, name, kernel)) Fail("add the kernel {} to {}", name, __FILE__);
}
