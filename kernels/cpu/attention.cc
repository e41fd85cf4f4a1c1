// Shares attention's heads among the threads. A head that would leave threads idle is cut up.

#include "weft/kernels/builtin/attention.h"

#include <algorithm>
#include <cmath>

#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/cpu/attention_head.h"

namespace weft::kernels {
namespace {

using attention::Head;
using attention::Share;

// How a call's heads are dealt out. Each thread gets as many whole heads, and each of the heads
// that are left is cut into shares of its queries.
struct HeadSplit {
  HeadSplit(const Cpu& cpu, const AttentionArgs& args, const AttentionTensors& t, bool may_cut) {
    const int64_t heads = t.query.size(0) * t.query.size(2), threads = cpu.workers.threads();
    // This estimate of a head's work ignores the spans.
    const int64_t keys =
        AttentionMask(args, t, nullptr).KeysOfQueries(0, 0, t.query.size(1)).size();
    cost = t.query.elements() / heads * std::max<int64_t>(keys, 1);
    if (may_cut && heads % threads != 0) {
      shares =
          std::min(threads / (heads % threads), t.query.size(1) / (2 * attention::kQueryBlock));
    }
    cut = shares > 1 ? heads % threads : 0;
    whole = heads - cut;
  }

  // Calls body(head, share, scratch).
  template <typename Body>
  void Run(Cpu& cpu, const Body& body) const {
    cpu.workers.Split(whole, cost, [&](int64_t begin, int64_t end, Scratch& scratch) {
      for (int64_t i = begin; i < end; ++i) body(i, Share{}, scratch);
    });
    cpu.workers.Split(cut * shares, cost, [&](int64_t begin, int64_t end, Scratch& scratch) {
      for (int64_t i = begin; i < end; ++i)
        body(whole + i / shares, Share{i % shares, shares}, scratch);
    });
  }

  int64_t cost, whole, cut, shares = 1;
};

// Returns a view of a kernel's scratch memory.
Tensor ScratchView(const Tensor& beside, float* data, const Shape& shape, const Dims& strides) {
  return Tensor::Wrap(beside.device(), data, shape, strides, DType::kF32);
}

// Decoding with few heads gives each thread a run of the keys, of all heads, which lie together in
// memory. Returns false, and does nothing, if there are too few keys or enough heads.
bool DecodeByKeys(Cpu& cpu, const AttentionArgs& args, const AttentionTensors& t) {
  constexpr int64_t kShortestRun = 128;
  const int64_t heads = t.query.size(0) * t.query.size(2), threads = cpu.workers.threads();
  if (heads >= 4 * threads || args.dropout > 0 || t.bias.defined()) return false;
  KeyRange keys = {0, 0};
  for (int64_t row = 0; row < t.query.size(0); ++row) {
    keys = keys.Joined(AttentionMask(args, t).KeysOfQueries(row, 0, t.query.size(1)));
  }
  const int64_t runs = std::min(threads, keys.size() / kShortestRun);
  if (runs < 2) return false;
  const int64_t rows = t.log_sum_exp.elements(), dim = t.query.size(4);
  const auto [outs, log_sums] = cpu.workers.shared().Arrays(runs * rows * dim, runs * rows);
  const Tensor all_outs = ScratchView(t.out, outs, t.out.shape(), t.out.strides());
  const Tensor all_log_sums =
      ScratchView(t.out, log_sums, t.log_sum_exp.shape(), t.log_sum_exp.strides());
  cpu.workers.Split(runs, Workers::kGrain, [&](int64_t begin, int64_t end, Scratch& scratch) {
    for (int64_t run = begin; run < end; ++run) {
      const int64_t first = keys.begin + keys.size() * run / runs;
      const int64_t count = keys.begin + keys.size() * (run + 1) / runs - first;
      AttentionArgs own = args;
      own.first_key += first;
      const AttentionTensors part = {
          t.query,
          t.key.Narrow(1, first, count),
          t.value.Narrow(1, first, count),
          all_outs.AsStrided(all_outs.shape(), all_outs.strides(), run * rows * dim),
          all_log_sums.AsStrided(all_log_sums.shape(), all_log_sums.strides(), run * rows),
          t.spans};
      for (int64_t head = 0; head < heads; ++head) Head(cpu, own, part, head).Forward(scratch);
    }
  });
  const LogSumExpReducer<float> reducer;
  for (int64_t row = 0; row < rows; ++row) {
    auto total = reducer.Identity();
    for (int64_t run = 0; run < runs; ++run)
      total = reducer(total, {log_sums[run * rows + row], 1});
    const float log_sum = t.log_sum_exp.data<float>()[row] = total.max + std::log(total.sum);
    float* const sum = outs + row * dim;
    for (int64_t run = 0; run < runs && log_sum != -INFINITY; ++run) {
      const float weight = std::exp(log_sums[run * rows + row] - log_sum);
      run == 0 ? cpu.rows.shift_scale(sum, 0, weight, sum, dim)
               : cpu.rows.add_scaled(sum, sum + run * rows * dim, weight, sum, dim);
    }
    cpu.Floats(t.out).Write(row * dim, dim, sum);
  }
  return true;
}

}  // namespace

void Attention::RunOnCpu(Cpu& cpu) const {
  if (Head::ReadsInPlace(args, tensors) && DecodeByKeys(cpu, args, tensors)) return;
  HeadSplit(cpu, args, tensors, /*may_cut=*/true)
      .Run(cpu, [&](int64_t head, Share share, Scratch& scratch) {
        Head(cpu, args, tensors, head, share).Forward(scratch);
      });
}

// Each share of a cut head has sums of its own for the keys and values, which are added afterwards.
void AttentionGrad::RunOnCpu(Cpu& cpu) const {
  const HeadSplit split(cpu, args, tensors, /*may_cut=*/!args.in_order);
  const int64_t keys = dkey.size(1), heads = dkey.size(2), dim = dkey.size(3);
  float* const parts = cpu.workers.shared().Reserve(split.cut * 2 * split.shares * keys * dim);
  const auto part_of = [&](int64_t head, int kind, int64_t share) {
    return parts + (((head - split.whole) * 2 + kind) * split.shares + share) * keys * dim;
  };
  split.Run(cpu, [&](int64_t number, Share share, Scratch& scratch) {
    const Head head(cpu, args, tensors, number, share);
    if (share.count == 1) return head.Backward(dout, dquery, dkey, dvalue, scratch);
    const auto view = [&](int kind) {
      return ScratchView(dkey, part_of(number, kind, share.number), dkey.shape(), {0, dim, 0, 1});
    };
    head.Backward(dout, dquery, view(0), view(1), scratch);
  });
  cpu.workers.Split(
      split.cut * keys, 2 * split.shares * dim, [&](int64_t begin, int64_t end, Scratch&) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t head = split.whole + i / keys, key = i % keys;
          for (const int kind : {0, 1}) {
            float* const sum = part_of(head, kind, 0) + key * dim;
            for (int64_t share = 1; share < split.shares; ++share) {
              cpu.Loop(BinaryFn::kAdd)(sum, part_of(head, kind, share) + key * dim, sum, dim);
            }
            cpu.Floats(kind == 0 ? dkey : dvalue)
                .Write(((head / heads * keys + key) * heads + head % heads) * dim, dim, sum);
          }
        }
      });
}

}  // namespace weft::kernels
