// The fast bodies of exact mode's kernels on the CPU. Each gives the bits of its portable body.

#include <algorithm>
#include <cmath>

#include "weft/kernels/cpu/blocked_matmul.h"
#include "weft/kernels/cpu/cpu.h"
#include "weft/kernels/exact/grid_matmul.h"
#include "weft/kernels/exact/scaling.h"

namespace weft::kernels {
namespace {

// This has no branch, so that the compiler makes vector code of the loops below.
double FiniteMagnitude(float x) {
  const float size = std::fabs(x);
  return size < INFINITY ? size : 0;
}

double LargestInLine(const float* x, const double* weights, int64_t n) {
  constexpr int kChains = 8;
  double chains[kChains] = {};
  const auto take = [&](int64_t first, int64_t count) {
    for (int64_t j = 0; j < count; ++j) {
      const double size = FiniteMagnitude(x[first + j]);
      chains[j] = std::max(chains[j], weights != nullptr ? size * weights[first + j] : size);
    }
  };
  int64_t first = 0;
  for (; first + kChains <= n; first += kChains) take(first, kChains);
  take(first, n - first);
  return *std::max_element(chains, chains + kChains);
}

}  // namespace

void LeadingPower::RunOnCpu(Cpu& cpu) const {
  const int64_t outer = x.size(0), n = x.size(1), inner = x.size(2);
  const auto weights_of = [&](int64_t line) -> const double* {
    return weights.defined() ? weights.data<double>() + line / (outer / weights.size(0)) * n
                             : nullptr;
  };
  cpu.workers.Split(outer * inner, n, [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t count = 0; begin < end; begin += count) {
      const int64_t line = begin / inner, column = begin % inner;
      const float* from = x.data<float>() + line * n * inner + column;
      const double* const factors = weights_of(line);
      double* const largest = out.data<double>() + begin;
      count = std::min({end - begin, inner - column, kBlock});
      std::fill_n(largest, count, inner == 1 ? LargestInLine(from, factors, n) : 0);
      for (int64_t i = 0; inner > 1 && i < n; ++i, from += inner) {
        const double factor = factors != nullptr ? factors[i] : 1;
        for (int64_t j = 0; j < count; ++j) {
          largest[j] = std::max(largest[j], FiniteMagnitude(from[j]) * factor);
        }
      }
      std::transform(largest, largest + count, largest, LeadingPowerOf<float>);
    }
  });
}

void ScaleFactor::RunOnCpu(Cpu& cpu) const {
  const ScaledLines scales(x, rows, columns);
  const int64_t n = scales.n;
  cpu.workers.Split(x.size(0) * x.size(1), n, [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t line = begin; line < end; ++line) {
      const float* const from = x.data<float>() + line * n;
      const double *const of_columns = scales.Columns(line).data, scale = scales.of_lines[line];
      double* const to = out.data<double>() + line * n;
      for (int64_t j = 0; j < n; ++j) to[j] = from[j] * of_columns[j] * scale;
      if (odd) std::transform(to, to + n, to, MadeOdd);
    }
  });
}

// The CPU's tiles start from what `out` holds and add one term at a time, which is what the grid
// needs. Processors whose vectors are shorter than AVX2's may have no fused multiply-add.
void GridMatmul::RunOnCpu(Cpu& cpu) const {
  if (cpu.products.lanes < 8) return KernelCall(*this).RunPortable(cpu);
  double* const sums = out.data<double>();
  const double start = offset();
  cpu.workers.Split(out.elements(), 1, [&](int64_t begin, int64_t end, Scratch&) {
    std::fill(sums + begin, sums + end, start);
  });
  const MatmulProblem problem(a, b, /*with_bias=*/false, DType::kF64, /*adds=*/true);
  BlockedMatmul(cpu.maps, cpu.products, cpu.workers, problem, a, b, {}, out);
  cpu.workers.Split(out.elements(), 1, [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t i = begin; i < end; ++i) sums[i] -= start;
  });
}

}  // namespace weft::kernels
