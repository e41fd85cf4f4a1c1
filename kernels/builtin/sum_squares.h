#pragma once

#include <span>
#include <vector>

#include "weft/kernels/builtin/chunks.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {

struct SquaresEntry {
  int64_t first_chunk, elements;
  const void* data;
  DType dtype;
};

struct ChunkSquares {
  const SquaresEntry* table;
  int64_t entries;
  double* sums;

  template <typename T, typename Group>
  WEFT_INLINE static double Of(const Group& group, const SquaresEntry& entry, int64_t start) {
    // In f64, since the square of a large f32 gradient is not an f32.
    const auto square = [](int64_t, T x) { return double{Widen(x)} * double{Widen(x)}; };
    return FoldLine(group, Least(entry.elements - start, kChunk), SumReducer<double>{}, square,
                    LineAt(static_cast<const T*>(entry.data) + start));
  }

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t chunk) const {
    const SquaresEntry entry = EntryOf(table, entries, chunk);
    const int64_t start = (chunk - entry.first_chunk) * kChunk;
    const double sum = entry.dtype == DType::kF32    ? Of<float>(group, entry, start)
                       : entry.dtype == DType::kF64  ? Of<double>(group, entry, start)
                       : entry.dtype == DType::kBF16 ? Of<BFloat16>(group, entry, start)
                                                     : Of<Float16>(group, entry, start);
    Once(group, [&] { sums[chunk] = sum; });
  }
};

struct TotalOfChunks {
  const double* sums;
  int64_t count;
  double* out;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t /*row*/) const {
    const double sum = group.Fold(count, SumReducer<double>{}, [&](int64_t i) { return sums[i]; });
    Once(group, [&] { *out = sum; });
  }
};

// Sets `out`, an f64 scalar, to the sum of the squares of all the tensors' elements. The tensors
// may have any mix of float dtypes.
struct SumSquaresAll {
  static constexpr std::string_view kName = "sum_squares_all";

  std::span<const Tensor> tensors;
  const Tensor& out;

  Cost cost() const {
    Cost cost = {.dtype = out.dtype()};
    for (const Tensor& tensor : tensors) cost.bytes += tensor.bytes();
    return cost;
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    std::vector<SquaresEntry> entries;
    int64_t chunks = 0;
    for (const Tensor& tensor : tensors) {
      if (tensor.elements() == 0) continue;
      if (!IsFloat(tensor.dtype())) FailDType(tensor.dtype());
      entries.push_back({chunks, tensor.elements(), tensor.data(), tensor.dtype()});
      chunks += CeilDiv(tensor.elements(), kChunk);
    }
    const auto table = loops.Table(entries);
    const auto sums = loops.template Scratch<double>(chunks);
    loops.Rows(chunks, kChunk, ChunkSquares{table.get(), std::ssize(entries), sums.get()});
    loops.Rows(1, chunks, TotalOfChunks{sums.get(), chunks, out.data<double>()});
  }

  // The vector code hands the f64 tensors, if there are any, to the portable body.
  bool fast_on_cpu() const { return true; }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
