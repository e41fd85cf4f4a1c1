#include "weft/kernels/cuda/library_checks.h"

#include <cmath>
#include <random>

#include "weft/base/error.h"
#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/builtin/matmul.h"

namespace weft::kernels {
namespace {

// One side of the comparison. Both sides draw the same inputs.
class Side {
 public:
  // With `portable`, the device must be a CPU.
  Side(Device& device, Device& host, bool portable)
      : device_(device), host_(host), portable_(portable) {}

  Tensor Put(const Tensor& on_host) const { return on_host.To(device_); }
  Tensor Draw(const Shape& shape, DType dtype) { return Put(DrawOnHost(shape, dtype)); }
  Tensor DrawOnHost(const Shape& shape, DType dtype) {
    std::vector<float> values(shape.product());
    for (float& value : values) value = static_cast<float>(random_() % 129) / 64 - 1;
    return Tensor::FromVector(host_, values, shape).Cast(dtype);
  }
  Device& host() const { return host_; }

  void Run(const KernelCall& call) const { portable_ ? RunOnHost(call) : device_.Run(call); }
  static void RunOnHost(const KernelCall& call) {
    HostLoops serial([](int64_t n, int64_t, HostLoops::Range range) { range(0, n); });
    call.RunPortable(serial);
  }

 private:
  Device &device_, &host_;
  bool portable_;
  std::minstd_rand random_;
};

// The sizes all differ and one factor is transposed, so that a swapped argument shows.
std::vector<Tensor> Multiply(Side& side, const LibraryUse& use) {
  const DType result = use.wide_result ? DType::kF32 : use.dtype;
  std::vector<Tensor> results;
  for (const bool transposed : {false, true}) {
    const Tensor a = transposed ? side.Draw({2, 16, 24}, use.dtype).Transpose(1, 2)
                                : side.Draw({24, 16}, use.dtype);
    const Tensor b = transposed ? side.Draw({2, 16, 40}, use.dtype)
                                : side.Draw({40, 16}, use.dtype).Transpose(0, 1);
    const Tensor bias = use.bias ? side.Draw({40}, result) : Tensor();
    results.push_back(side.Draw(transposed ? Shape{2, 24, 40} : Shape{24, 40}, result));
    side.Run(Matmul{a, b, bias, results.back(), use.accumulate});
  }
  return results;
}

// The case has grouped queries, keys that are not packed, and several of cuDNN's tiles. Where the
// kind allows it, it has lengths, documents, and queries that see no key or none in their first
// tile.
std::vector<Tensor> Attend(Side& side, const LibraryUse& use) {
  constexpr int64_t kQueries = 136, kHeads = 2, kGroup = 2, kDim = 64;
  const int64_t batch = use.ragged ? 1 : 2, keys = use.bottom_right ? 192 : kQueries;
  const AttentionArgs args = {.scale = 0.25,
                              .causal = use.causal,
                              .first_query = keys - kQueries,
                              .window = use.window ? 24 : 0,
                              .only_lengths = !use.ragged};
  const Shape rows = {batch, kQueries, kHeads, kGroup}, shape = rows.Then({kDim});
  AttentionTensors t = {side.DrawOnHost(shape, use.dtype),
                        side.DrawOnHost({batch, keys, kHeads + 1, kDim}, use.dtype),
                        side.DrawOnHost({batch, keys, kHeads, kDim}, use.dtype),
                        side.DrawOnHost(shape, use.dtype), side.DrawOnHost(rows, DType::kF32)};
  if (!use.bottom_right) {
    constexpr int64_t kCut = 51;
    t.spans = Tensor::Empty(side.host(), {batch, kQueries, 3}, DType::kI64);
    for (int64_t i = 0; i < batch * kQueries; ++i) {
      t.spans.data<QuerySpan>()[i] = {i % kQueries, use.ragged && i >= kCut ? kCut : 0,
                                      (use.ragged ? i < kCut : i >= kQueries) ? kCut : keys};
    }
  }
  if (use.bias) {
    t.bias = side.DrawOnHost({1, kQueries, kHeads, kGroup, keys}, DType::kF32);
    std::fill_n(t.bias.data<float>() + 5 * keys, keys, -INFINITY);
    std::fill_n(t.bias.data<float>() + t.bias.elements() - keys, 130, -INFINITY);
  }
  const auto viewed = [&](AttentionTensors tensors) {
    tensors.key = tensors.key.Narrow(2, 1, kHeads);
    if (use.bias) tensors.bias = tensors.bias.Expand(rows.Then({keys}));
    return tensors;
  };
  const bool backward = use.call == LibraryUse::Call::kAttentionGrad;
  if (backward) Side::RunOnHost(Attention{args, viewed(t)});
  for (Tensor* x : {&t.query, &t.key, &t.value, &t.out, &t.log_sum_exp, &t.spans, &t.bias}) {
    if (x->defined()) *x = side.Put(*x);
  }
  if (!backward) {
    side.Run(Attention{args, viewed(t)});
    return {t.out, t.log_sum_exp};
  }
  const Tensor dout = side.Draw(shape, use.dtype), dquery = side.Draw(shape, use.dtype);
  const Tensor dkey = side.Draw(t.value.shape(), use.dtype);
  const Tensor dvalue = side.Draw(t.value.shape(), use.dtype);
  side.Run(AttentionGrad{args, viewed(t), dout, dquery, dkey, dvalue});
  return {dquery, dkey, dvalue};
}

}  // namespace

bool UsesCudnn() { return WEFT_HAS_CUDNN && WantsCudnn(); }

void CheckLibraryUse(Device& gpu, const LibraryUse& use) {
  const bool product = use.call == LibraryUse::Call::kProduct;
  const std::shared_ptr<Device> host = MakeCpuDevice();
  Side tested(gpu, *host, /*portable=*/false), trusted(*host, *host, /*portable=*/true);
  const std::vector<Tensor> actual = (product ? Multiply : Attend)(tested, use);
  const std::vector<Tensor> expected = (product ? Multiply : Attend)(trusted, use);
  // The inputs have 7 bits, so a product is exact until its result is rounded, even with TF32.
  // Fused attention also rounds its probabilities to 16 bits.
  const double allowed = use.dtype == DType::kBF16  ? 0x1p-5
                         : use.dtype == DType::kF16 ? 0x1p-7
                                                    : 1e-5;
  for (size_t result = 0; result < actual.size(); ++result) {
    const std::vector<double> got = actual[result].To(*host).ToVector<double>();
    const std::vector<double> want = expected[result].ToVector<double>();
    for (size_t i = 0; i < got.size(); ++i) {
      if (got[i] == want[i] || (std::isfinite(want[i]) &&
                                std::abs(got[i] - want[i]) <= allowed * (1 + std::abs(want[i])))) {
        continue;
      }
      FailRun("{} failed its self-check on GPU {}: element {} of result {} is {}, not {}{}", use,
              gpu.ordinal(), i, result, got[i], want[i],
              product ? "" : ". WEFT_CUDNN=0 runs attention on weft's own kernel");
    }
  }
}

}  // namespace weft::kernels
