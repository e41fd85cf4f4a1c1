#include "weft/kernels/builtin/optimizers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "weft/kernels/builtin/sum_squares.h"
#include "weft/kernels/cpu/cpu.h"

namespace weft::kernels {
namespace {

const Tensor& Elements(const Tensor& tensor) { return tensor; }
const Tensor& Elements(const UpdateSlot& slot) { return slot.parameter; }

template <typename Item>
bool InF32(const Item& item) {
  return ComputesInF32(Elements(item).dtype());
}

// Returns the items that are left to the portable body.
template <typename Item>
std::vector<Item> NotInF32(std::span<const Item> items) {
  std::vector<Item> others;
  std::remove_copy_if(items.begin(), items.end(), std::back_inserter(others), InF32<Item>);
  return others;
}

template <typename Item>
int64_t BlocksOf(const Item& item) {
  return InF32(item) ? (Elements(item).elements() + kBlock - 1) / kBlock : 0;
}

template <typename Item>
int64_t CountBlocks(std::span<const Item> items) {
  int64_t blocks = 0;
  for (const Item& item : items) blocks += BlocksOf(item);
  return blocks;
}

// Calls body(item, block, at, n) for the blocks of all the items, which are numbered as one
// sequence, so that threads get equal shares whatever the sizes are.
template <typename Item, typename Body>
void ForAllBlocks(Workers& workers, std::span<const Item> items, const Body& body) {
  workers.Split(CountBlocks(items), kBlock, [&](int64_t begin, int64_t end, Scratch&) {
    int64_t first = 0;
    for (const Item& item : items) {
      const int64_t last = first + BlocksOf(item);
      for (int64_t block = std::max(begin, first); block < std::min(end, last); ++block) {
        const int64_t at = (block - first) * kBlock;
        body(item, block, at, std::min(kBlock, Elements(item).elements() - at));
      }
      first = last;
    }
  });
}

float ScaleOrOne(const Tensor& grad_scale) {
  return grad_scale.defined() ? static_cast<float>(*grad_scale.data<double>()) : 1;
}

}  // namespace

void SumSquaresAll::RunOnCpu(Cpu& cpu) const {
  double total = 0;
  if (const auto others = NotInF32(tensors); !others.empty()) {
    KernelCall(SumSquaresAll{others, out}).RunPortable(cpu);
    total = *out.data<double>();
  }
  // Adding up the blocks afterwards gives the same sum on any number of threads.
  const int64_t blocks = CountBlocks(tensors);
  auto* const sums = cpu.workers.shared().Reserve<double>(blocks);
  ForAllBlocks(cpu.workers, tensors, [&](const Tensor& x, int64_t block, int64_t at, int64_t n) {
    Block buffer;
    sums[block] = cpu.rows.wide_sum_squares(cpu.Floats(x).Read(at, n, buffer.values), n);
  });
  *out.data<double>() = std::accumulate(sums, sums + blocks, total);
}

void AdamW::RunOnCpu(Cpu& cpu) const {
  if (const auto others = NotInF32(slots); !others.empty()) {
    KernelCall(AdamW{args, others, grad_scale}).RunPortable(cpu);
  }
  const simd::AdamStep common = {
      .grad_scale = ScaleOrOne(grad_scale),
      .beta1 = static_cast<float>(args.beta1),
      .one_minus_beta1 = static_cast<float>(1 - args.beta1),
      .beta2 = static_cast<float>(args.beta2),
      .one_minus_beta2 = static_cast<float>(1 - args.beta2),
      .step_size = static_cast<float>(args.rate / args.correction1),
      .inverse_root_correction = static_cast<float>(1 / std::sqrt(args.correction2)),
      .epsilon = static_cast<float>(args.epsilon),
  };
  ForAllBlocks(cpu.workers, slots, [&](const UpdateSlot& slot, int64_t, int64_t at, int64_t n) {
    simd::AdamStep step = common;
    step.decay = static_cast<float>(1 - args.rate * slot.weight_decay);
    Block grad, buffer;
    float* parameter = cpu.Floats(slot.parameter).Read(at, n, buffer.values);
    cpu.maps.adam(step, cpu.Floats(slot.grad).Read(at, n, grad.values), parameter,
                  slot.first.data<float>() + at, slot.second.data<float>() + at, n);
    cpu.Floats(slot.parameter).Write(at, n, parameter);
  });
}

void Sgd::RunOnCpu(Cpu& cpu) const {
  if (const auto others = NotInF32(slots); !others.empty()) {
    KernelCall(Sgd{args, others, grad_scale}).RunPortable(cpu);
  }
  ForAllBlocks(cpu.workers, slots, [&](const UpdateSlot& slot, int64_t, int64_t at, int64_t n) {
    const simd::SgdStep step = {
        .grad_scale = ScaleOrOne(grad_scale),
        .weight_decay = static_cast<float>(slot.weight_decay),
        .momentum = static_cast<float>(args.momentum),
        .rate = static_cast<float>(args.rate),
    };
    Block grad, buffer;
    float* parameter = cpu.Floats(slot.parameter).Read(at, n, buffer.values);
    cpu.maps.sgd(step, cpu.Floats(slot.grad).Read(at, n, grad.values), parameter,
                 slot.first.defined() ? slot.first.data<float>() + at : nullptr, n);
    cpu.Floats(slot.parameter).Write(at, n, parameter);
  });
}

}  // namespace weft::kernels
