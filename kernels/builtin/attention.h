#pragma once

#include "weft/kernels/builtin/attention_forward.h"
#include "weft/kernels/builtin/attention_in_order.h"
#include "weft/kernels/builtin/attention_library.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {

// Computes scaled dot-product attention, in memory that is linear in the length of the sequence. It
// writes `out` and `log_sum_exp`. A query that sees no key gets zeros.
struct Attention {
  static constexpr std::string_view kName = "attention";

  const AttentionArgs& args;
  const AttentionTensors& tensors;

  // Only the keys that a query sees are counted, in each of the two products. What spans hide is
  // not known here, so it counts too.
  Cost cost() const {
    const Tensor& query = tensors.query;
    const AttentionMask mask(args, tensors, nullptr);
    const int64_t pairs = query.size(0) * mask.CountPairs(0, query.size(1));
    const int64_t keys = query.size(0) * mask.KeysOfQueries(0, 0, query.size(1)).size();
    const int64_t key_elements = query.size(2) * query.size(4);
    return {.dtype = query.dtype(),
            .bytes = BytesOf(query, tensors.out, tensors.log_sum_exp, tensors.bias) +
                     2 * keys * key_elements * SizeOf(query.dtype()),
            .flops = 4 * pairs * key_elements * query.size(3),
            .rate = RateClass::kAttention};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(tensors.query.dtype(), [&]<typename T>(T) {
      const attention::Problem<T> p(args, tensors, attention::Pass::kForward);
      if (args.in_order) return attention::LaunchInOrder(loops, p);
      loops.Tiles(p.heads * CeilDiv(p.rows, p.row_tile), p.row_tile * p.keys * p.dim,
                  p.Bytes(false), attention::Forward<T, /*kSplit=*/false>{p});
    });
  }

  bool fast_on_cpu() const {
    return ComputesInF32(tensors.query.dtype()) && tensors.query.elements() > 0 &&
           tensors.key.elements() > 0 && (args.dropout == 0 || args.place.strides.back() == 1);
  }
  void RunOnCpu(Cpu& cpu) const;

  GpuBody gpu_body() const {
    if (args.in_order) return GpuBody::kPortable;
    if (attention::HasFewQueries(tensors)) return GpuBody::kCuda;
    return attention::SuitsLibrary(args, tensors) ? GpuBody::kCudnn : GpuBody::kPortable;
  }
  bool fast_on_gpu() const {
    return tensors.query.elements() > 0 && tensors.key.elements() > 0 &&
           gpu_body() != GpuBody::kPortable;
  }
  template <typename Loops>
  void RunOnGpu(Loops& loops) const {
    if (attention::HasFewQueries(tensors)) {
      VisitFloat(tensors.query.dtype(), [&]<typename T>(T) {
        attention::LaunchSplit(loops,
                               attention::Problem<T>(args, tensors, attention::Pass::kSplit));
      });
    } else if (!attention::RunInLibrary(loops, args, tensors, nullptr)) {
      Portable(loops);
    }
  }
};

}  // namespace weft::kernels
