#pragma once

#include <span>
#include <vector>

#include "weft/kernels/builtin/chunks.h"
#include "weft/kernels/kernel.h"

// Kernels that update many parameters, of any mix of float dtypes, in one pass. Each gradient is
// multiplied by `grad_scale` as it is read. That is an f64 scalar on the device, or undefined.
namespace weft::kernels {

// One parameter of an optimizer step. Its tensors are contiguous and have the same size, which may
// be 0. `grad` has the parameter's dtype, and the state has the Widened one. SGD has no `second`,
// and without momentum it has no `first` either.
struct UpdateSlot {
  Tensor parameter, grad, first, second;
  double weight_decay = 0;
};

// An update reads the gradients, and both reads and writes the parameters and their state.
inline Cost UpdateCost(std::span<const UpdateSlot> slots) {
  Cost cost;
  for (const UpdateSlot& slot : slots) {
    cost.bytes += slot.grad.bytes() + 2 * BytesOf(slot.parameter, slot.first, slot.second);
  }
  return cost;
}

template <typename T>
struct UpdateEntry {
  int64_t first_chunk, elements;
  T* parameter;
  const T* grad;
  Wide<T>*first, *second;  // Either may be null.
  Wide<T> decay;
};

// Applies an optimizer's rule, which updates one element and its state, to one chunk.
template <typename T, typename Rule>
struct UpdateChunk {
  const UpdateEntry<T>* table;
  int64_t entries;
  const double* grad_scale;
  Rule rule;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t chunk) const {
    using W = Wide<T>;
    constexpr int kWidth = kPacketWidth<Group::kVectors, W>;
    const UpdateEntry<T> e = EntryOf(table, entries, chunk);
    const int64_t start = (chunk - e.first_chunk) * kChunk;
    const W scale = grad_scale != nullptr ? static_cast<W>(*grad_scale) : 1;
    ForEachPacket<kWidth>(group, Least(e.elements - start, kChunk), [&](int64_t offset, int count) {
      const int64_t at = start + offset;
      auto parameter = Load<kWidth>(LineAt(e.parameter), at, count);
      const auto grad = Load<kWidth>(LineAt(e.grad), at, count);
      Packet<W, kWidth> first = {};
      Packet<W, kWidth> second = {};
      if (e.first != nullptr) first = Load<kWidth>(LineAt(e.first), at, count);
      if (e.second != nullptr) second = Load<kWidth>(LineAt(e.second), at, count);
      WEFT_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        parameter.values[i] =
            Round<T>(rule(Widen(parameter.values[i]), Widen(grad.values[i]) * scale, e.decay,
                          first.values[i], second.values[i]));
      }
      Store(parameter, LineAt(e.parameter), at, count);
      if (e.first != nullptr) Store(first, LineAt(e.first), at, count);
      if (e.second != nullptr) Store(second, LineAt(e.second), at, count);
    });
  }
};

// Makes one launch for each dtype among the slots.
template <template <typename> class Rule, typename Loops, typename Args>
void LaunchUpdates(Loops& loops, const Args& args, std::span<const UpdateSlot> slots,
                   const Tensor& grad_scale) {
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kBF16, DType::kF16}) {
    VisitFloat(dtype, [&]<typename T>(T) {
      using W = Wide<T>;
      std::vector<UpdateEntry<T>> entries;
      int64_t chunks = 0;
      for (const UpdateSlot& slot : slots) {
        const int64_t elements = slot.parameter.elements();
        if (slot.parameter.dtype() != dtype || elements == 0) continue;
        entries.push_back({chunks, elements, slot.parameter.data<T>(), slot.grad.data<T>(),
                           slot.first.data<W>(), slot.second.data<W>(),
                           static_cast<W>(slot.weight_decay)});
        chunks += CeilDiv(elements, kChunk);
      }
      const auto table = loops.Table(entries);
      loops.Rows(chunks, kChunk,
                 UpdateChunk<T, Rule<W>>{table.get(), std::ssize(entries),
                                         grad_scale.data<double>(), Rule<W>(args)});
    });
  }
}

// The corrections are 1 - beta^step.
struct AdamArgs {
  double rate, beta1, beta2, epsilon, correction1, correction2;
};

template <typename W>
struct AdamRule {
  explicit AdamRule(const AdamArgs& args)
      : rate(static_cast<W>(args.rate)),
        step(static_cast<W>(args.rate / args.correction1)),
        gain1(static_cast<W>(1 - args.beta1)),
        beta2(static_cast<W>(args.beta2)),
        gain2(static_cast<W>(1 - args.beta2)),
        unbias2(static_cast<W>(1 / std::sqrt(args.correction2))),
        epsilon(static_cast<W>(args.epsilon)) {}

  WEFT_INLINE W operator()(W parameter, W grad, W decay, W& first, W& second) const {
    first += (grad - first) * gain1;
    second = second * beta2 + grad * grad * gain2;
    return parameter * (1 - rate * decay) - step * first / (std::sqrt(second) * unbias2 + epsilon);
  }

  W rate, step, gain1, beta2, gain2, unbias2, epsilon;
};

// One step of PyTorch's AdamW.
struct AdamW {
  static constexpr std::string_view kName = "adamw";

  AdamArgs args;
  std::span<const UpdateSlot> slots;
  const Tensor& grad_scale;

  Cost cost() const { return UpdateCost(slots); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    LaunchUpdates<AdamRule>(loops, args, slots, grad_scale);
  }

  // The vector code hands the f64 parameters, if there are any, to the portable body.
  bool fast_on_cpu() const { return true; }
  void RunOnCpu(Cpu& cpu) const;
};

struct SgdArgs {
  double rate, momentum;
};

template <typename W>
struct SgdRule {
  explicit SgdRule(const SgdArgs& args)
      : rate(static_cast<W>(args.rate)), momentum(static_cast<W>(args.momentum)) {}

  WEFT_INLINE W operator()(W parameter, W grad, W decay, W& velocity, W& /*second*/) const {
    velocity = momentum * velocity + (decay == 0 ? grad : grad + decay * parameter);
    return parameter - rate * velocity;
  }

  W rate, momentum;
};

// One step of PyTorch's SGD without dampening, in which
// velocity = momentum * velocity + grad + decay * parameter.
struct Sgd {
  static constexpr std::string_view kName = "sgd";

  SgdArgs args;
  std::span<const UpdateSlot> slots;
  const Tensor& grad_scale;

  Cost cost() const { return UpdateCost(slots); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    LaunchUpdates<SgdRule>(loops, args, slots, grad_scale);
  }

  // The vector code hands the f64 parameters, if there are any, to the portable body.
  bool fast_on_cpu() const { return true; }
  void RunOnCpu(Cpu& cpu) const;
};

// The state holds the sum of squares without `initial_sum`, so that it starts at 0 as all state
// does.
struct AdagradArgs {
  double rate, epsilon, initial_sum;
};

template <typename W>
struct AdagradRule {
  explicit AdagradRule(const AdagradArgs& args)
      : rate(static_cast<W>(args.rate)),
        epsilon(static_cast<W>(args.epsilon)),
        initial_sum(static_cast<W>(args.initial_sum)) {}

  WEFT_INLINE W operator()(W parameter, W grad, W decay, W& sum, W& /*second*/) const {
    if (decay != 0) grad += decay * parameter;
    sum += grad * grad;
    return parameter - rate * grad / (std::sqrt(sum + initial_sum) + epsilon);
  }

  W rate, epsilon, initial_sum;
};

// One step of PyTorch's Adagrad. The slots have no `second`.
struct Adagrad {
  static constexpr std::string_view kName = "adagrad";

  AdagradArgs args;
  std::span<const UpdateSlot> slots;
  const Tensor& grad_scale;

  Cost cost() const { return UpdateCost(slots); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    LaunchUpdates<AdagradRule>(loops, args, slots, grad_scale);
  }
};

}  // namespace weft::kernels
