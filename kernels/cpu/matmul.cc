#include "weft/kernels/builtin/matmul.h"

#include <algorithm>

#include "weft/kernels/cpu/blocked_matmul.h"
#include "weft/kernels/cpu/cpu.h"
#include "weft/kernels/cpu/turned_matmul.h"

namespace weft::kernels {
namespace {

// Up to this many multiply-adds in all, with b in cache, a product goes straight to the tiles.
constexpr int64_t kTinyWork = 32 * 32 * 32;
// Up to this many rows, reading b from memory takes longer than the arithmetic.
constexpr int64_t kFewRows = 8;
// Up to this many rows, turning a round costs less than copying b into tiles.
constexpr int64_t kTurnedRows = 64;
// Up to this many terms, adding to a result takes about as long as computing what is added.
constexpr int64_t kFewTerms = 192;
// From this many multiply-adds a matrix, oneDNN repays the time that it takes to compile.
constexpr int64_t kLargeWork = 200 * 200 * 200;

// One call of Matmul on floats, where the operands are used as they lie.
struct Multiplication {
  const simd::Maps& maps;
  const simd::Products& products;
  Workers& workers;
  const MatmulProblem& p;
  const Tensor &a, &b, &bias, &out;

  template <typename T>
  void Tiled(const simd::Product<T>& product) const {
    if constexpr (std::is_same_v<T, float>) {
      products.tiled_f32(product);
    } else {
      products.tiled_f64(product);
    }
  }

  // This is for tensors of Ts, where b's rows are contiguous.
  template <typename T>
  void InPlace() const {
    for (int64_t i = 0; i < p.batch; ++i) {
      T* const result = out.data<T>() + i * p.m * p.n;
      Tiled<T>({p.m, p.n, p.k, a.data<T>() + i * p.a.batch, p.a.row, p.a.column,
                b.data<T>() + i * p.b.batch, p.b.row, result, p.n,
                p.accumulate ? result : bias.data<T>(), p.accumulate ? p.n : 0});
    }
  }

  // This is for few rows, where b's rows or columns are contiguous. Threads share out the columns.
  void Streamed() const {
    const bool by_rows = p.b.row != 1;
    // Columns that lie apart are dealt out finely, so that the threads finish together.
    const int64_t unit = by_rows ? 64 : 16;
    // Rows of the result must stay in L1 while b's rows are added to them.
    const int64_t widest = by_rows ? std::max<int64_t>(8192 / p.m / unit, 1) : 4096;
    const int64_t units = CeilDiv(p.n, unit);
    workers.Split(p.batch * units, unit * p.k, [&](int64_t begin, int64_t end, Scratch& scratch) {
      const int64_t most = std::min(p.n, widest * unit);
      const auto [left, sums, start] = scratch.Arrays(p.m * p.k, p.m * most, most);
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min({widest, end - begin, units - begin % units});
        const int64_t i = begin / units, column = begin % units * unit;
        const int64_t n = std::min(count * unit, p.n - column);
        FloatArray(maps, a).ReadMatrix(i * p.a.batch, p.m, p.k, p.a.row, p.a.column, left, p.k);
        const simd::Product<float> product = {
            p.m,
            n,
            p.k,
            left,
            p.k,
            1,
            b.data<std::byte>() + (i * p.b.batch + column * p.b.column) * SizeOf(p.dtype),
            by_rows ? p.b.row : p.b.column,
            sums,
            n,
            p.bias ? FloatArray(maps, bias).Read(column, n, start) : nullptr,
            0};
        (by_rows ? products.streamed : products.streamed_transposed)(product, p.dtype);
        for (int64_t r = 0; r < p.m; ++r) {
          FloatArray(maps, out).Write((i * p.m + r) * p.n + column, n, sums + r * n);
        }
      }
    });
  }
};

}  // namespace

void Matmul::RunOnCpu(Cpu& cpu) const {
  const MatmulProblem p(a, b, bias.defined(), out.dtype(), accumulate);
  if (p.n == 1 && p.m > kFewRows && !p.bias) {
    // A matrix times a vector is the transpose of a vector times a matrix, in the same memory.
    const auto turn = [](const Tensor& x) { return x.Transpose(x.ndim() - 2, x.ndim() - 1); };
    return Matmul{turn(b), turn(a), bias, turn(out), accumulate}.RunOnCpu(cpu);
  }
  const Multiplication call = {cpu.maps, cpu.products, cpu.workers, p, a, b, bias, out};
  const auto blocked = [&] {
    BlockedMatmul(cpu.maps, cpu.products, cpu.workers, p, a, b, bias, out);
  };
  const double work = static_cast<double>(p.m * p.n) * static_cast<double>(p.k);
  const bool tiny = work * static_cast<double>(p.batch) <= kTinyWork && p.b.column == 1;
  if (p.dtype == DType::kF64) return tiny ? call.InPlace<double>() : blocked();
  if (tiny && p.dtype == DType::kF32) return call.InPlace<float>();
  if (p.m <= kFewRows && !accumulate && (p.b.column == 1 || p.b.row == 1)) return call.Streamed();
  if (p.m <= kTurnedRows && p.m < p.n && p.k > 0 && p.batch == 1 && !accumulate && p.b.row == 1) {
    return TurnedMatmul(cpu.maps, cpu.products, cpu.workers, p, a, b, bias, out);
  }
  // oneDNN reads the result in a pass of its own, which halves its speed when the sums are short.
  const bool adds_few_terms = accumulate && p.k <= kFewTerms && p.dtype == DType::kF32;
  const bool suits_onednn =
      work >= kLargeWork && !adds_few_terms && !cpu.products.beats_onednn && !(p.wide && p.bias);
  if (suits_onednn && cpu.onednn.Run(cpu.workers, p, a, b, bias, out)) return;
  blocked();
}

}  // namespace weft::kernels
