#include <hwy/contrib/sort/vqsort.h>

#include <cmath>
#include <cstring>

#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/builtin/sort.h"
#include "weft/kernels/cpu/column_sums.h"
#include "weft/kernels/cpu/cpu.h"

namespace weft::kernels {
namespace {

// Part of a tensor, read a block at a time so that it may be of any length.
class LongRow {
 public:
  LongRow(const simd::Rows& rows, FloatArray x, int64_t begin, int64_t end)
      : rows_(rows), x_(x), begin_(begin), end_(end) {}

  // Returns the sum of term(values, count) over the blocks.
  template <typename Term>
  double Sum(const Term& term) const {
    double sum = 0;
    Block buffer;
    ForBlocks(begin_, end_,
              [&](int64_t at, int64_t n) { sum += term(x_.Read(at, n, buffer.values), n); });
    return sum;
  }

  struct Extreme {
    float value;
    int64_t block;  // Where the first block that holds it starts.
  };

  Extreme FindExtreme(bool largest) const {
    Extreme best = {largest ? -INFINITY : INFINITY, begin_};
    Block buffer;
    ForBlocks(begin_, end_, [&](int64_t at, int64_t n) {
      const float value = (largest ? rows_.max : rows_.min)(x_.Read(at, n, buffer.values), n);
      const bool no_better = largest ? value <= best.value : value >= best.value;
      if (!no_better && !std::isnan(best.value)) best = {value, at};
    });
    return best;
  }

  // Returns the position of the extreme, counted from the start of the row.
  int64_t PositionOf(const Extreme& extreme) const {
    Block buffer;
    const int64_t n = std::min(kBlock, end_ - extreme.block);
    return extreme.block - begin_ +
           rows_.find(x_.Read(extreme.block, n, buffer.values), extreme.value, n);
  }

  double Reduce(ReduceFn fn, double scale) const {
    if (fn == ReduceFn::kSum) return scale * Sum(rows_.sum);
    if (fn == ReduceFn::kSumSquares) return scale * Sum(rows_.wide_sum_squares);
    const float extreme = FindExtreme(fn != ReduceFn::kMin).value;
    if (fn != ReduceFn::kLogSumExp || !std::isfinite(extreme)) return extreme;
    return extreme + std::log(Sum([&](const float* values, int64_t n) {
             return rows_.sum_exp(values, 1, extreme, nullptr, n);
           }));
  }

 private:
  const simd::Rows& rows_;
  FloatArray x_;
  int64_t begin_, end_;
};

void ReduceRows(Cpu& cpu, ReduceFn fn, const Tensor& x, double scale, const Tensor& out) {
  const int64_t n = x.size(1);
  cpu.workers.Split(x.size(0), n, [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t row = begin; row < end; ++row) {
      const auto result = static_cast<float>(
          LongRow(cpu.rows, cpu.Floats(x), row * n, (row + 1) * n).Reduce(fn, scale));
      cpu.Floats(out).Write(row, 1, &result);
    }
  });
}

void ReduceColumns(Cpu& cpu, ReduceFn fn, const Tensor& x, double scale, const Tensor& out) {
  const int64_t rows = x.size(1), inner = x.size(2);
  // Reduces `n` columns, starting at position `at` of the output.
  const auto reduce = [&](int64_t at, int64_t n) {
    Block buffer;
    const auto read = [&](int64_t row) {
      return cpu.Floats(x).Read((at / inner * rows + row) * inner + at % inner, n, buffer.values);
    };
    if (fn == ReduceFn::kMax || fn == ReduceFn::kMin) {
      Block best;
      std::memcpy(best.values, read(0), n * sizeof(float));
      for (int64_t row = 1; row < rows; ++row) cpu.Loop(fn)(best.values, read(row), best.values, n);
      return cpu.Floats(out).Write(at, n, best.values);
    }
    ColumnSums sums(cpu.maps, n);
    for (int64_t row = 0; row < rows; ++row) {
      const float* values = read(row);
      if (fn == ReduceFn::kSumSquares) {
        cpu.Loop(BinaryFn::kMul)(values, values, buffer.values, n);
        values = buffer.values;
      }
      sums.Add(values);
    }
    cpu.Floats(out).Write(at, n, sums.Finish(scale));
  };
  cpu.workers.Split(out.elements(), rows, [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t n = 0; begin < end; begin += n) {
      n = std::min({kBlock, end - begin, inner - begin % inner});
      reduce(begin, n);
    }
  });
}

}  // namespace

void Reduce::RunOnCpu(Cpu& cpu) const {
  x.size(2) == 1 ? ReduceRows(cpu, fn, x, scale, out) : ReduceColumns(cpu, fn, x, scale, out);
}

void ArgReduce::RunOnCpu(Cpu& cpu) const {
  const int64_t n = x.size(1);
  cpu.workers.Split(x.size(0), n, [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t row = begin; row < end; ++row) {
      const LongRow elements(cpu.rows, cpu.Floats(x), row * n, (row + 1) * n);
      const int64_t position = elements.PositionOf(elements.FindExtreme(fn == ReduceFn::kMax));
      float buffer;
      indices.data<int64_t>()[row] = first + position;
      cpu.Floats(values).Write(row, 1, cpu.Floats(x).Read(row * n + position, 1, &buffer));
    }
  });
}

void Sort::RunOnCpu(Cpu& cpu) const {
  const int64_t n = x.size(1), k = values.size(1), size = SizeOf(x.dtype());
  cpu.workers.Split(x.size(0), 8 * n, [&](int64_t begin, int64_t end, Scratch& scratch) {
    const auto [words, buffer] = scratch.Arrays(2 * n, n);
    auto* const keys = reinterpret_cast<uint64_t*>(words);
    for (int64_t row = begin; row < end; ++row) {
      cpu.rows.sort_keys(cpu.Floats(x).Read(row * n, n, buffer), descending, keys, n);
      if (k < n) hwy::VQSelect(keys, n, k, hwy::SortAscending());
      hwy::VQSort(keys, k, hwy::SortAscending());
      for (int64_t i = 0; i < k; ++i) {
        const int64_t position = static_cast<uint32_t>(keys[i]);
        indices.data<int64_t>()[row * k + i] = position;
        std::memcpy(values.data<std::byte>() + (row * k + i) * size,
                    x.data<std::byte>() + (row * n + position) * size, size);
      }
    }
  });
}

}  // namespace weft::kernels
