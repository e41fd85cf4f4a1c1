#include <cstring>
#include <utility>

#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/cpu/cpu.h"
#include "weft/kernels/cpu/strided_map.h"

namespace weft::kernels {
namespace {

// The operands of a copy's Layout.
constexpr int kTarget = 0, kSource = 1;

// The side of a square of a transpose, whose cache lines are all used before any is evicted.
constexpr int64_t kTile = 32;

// Returns the dim along which an operand is contiguous, or -1 if there is none.
int ContiguousDim(const Layout& layout, int operand) {
  for (int dim = 0; dim < layout.ndim; ++dim) {
    if (layout.strides[dim].of[operand] == 1) return dim;
  }
  return -1;
}

// Copies matrices whose rows are contiguous in the source and whose columns are in the target.
// T only gives the size of an element.
template <typename T>
void CopyTransposed(const simd::Maps& maps, Workers& workers, Layout layout, const T* from, T* to) {
  const int row_dim = ContiguousDim(layout, kTarget), column_dim = ContiguousDim(layout, kSource);
  const int64_t from_row = layout.strides[row_dim].of[kSource];
  const int64_t to_row = layout.strides[column_dim].of[kTarget];
  // What is left of the layout steps from one matrix to the next.
  const int64_t rows = std::exchange(layout.sizes[row_dim], 1);
  const int64_t columns = std::exchange(layout.sizes[column_dim], 1);
  const auto copy_tile = [&](const T* x, T* out, int64_t height, int64_t width) {
    if constexpr (std::is_same_v<T, float>) {
      maps.transpose(x, from_row, out, to_row, height, width);
    } else {
      for (int64_t c = 0; c < width; ++c) {
        for (int64_t r = 0; r < height; ++r) {
          std::memcpy(out + c * to_row + r, x + r * from_row + c, sizeof(T));
        }
      }
    }
  };
  const int64_t strips = CeilDiv(columns, kTile), matrices = layout.elements / (rows * columns);
  workers.Split(matrices * strips, kTile * rows, [&](int64_t begin, int64_t end, Scratch&) {
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t matrix = strip / strips, c = strip % strips * kTile;
      const Offsets at = layout.Locate<2>(matrix / layout.sizes[0], matrix % layout.sizes[0]);
      for (int64_t r = 0; r < rows; r += kTile) {
        copy_tile(from + at.of[kSource] + r * from_row + c, to + at.of[kTarget] + c * to_row + r,
                  std::min(kTile, rows - r), std::min(kTile, columns - c));
      }
    }
  });
}

void CopySameDType(Cpu& cpu, const Tensor& x, const Tensor& out) {
  if (x.contiguous() && out.contiguous() && x.elements() == out.elements() &&
      out.elements() <= Workers::kGrain) {
    std::memmove(out.data(), x.data(), out.bytes());
    return;
  }
  const Layout layout = MakeLayout({&out, &x});
  const int target_dim = ContiguousDim(layout, kTarget),
            source_dim = ContiguousDim(layout, kSource);
  if (target_dim == 0 && layout.strides[0].of[kSource] == 1) {
    const int size = SizeOf(x.dtype());
    return cpu.ForEachRun(layout, [&](const Offsets& at, int64_t count) {
      std::memmove(out.data<std::byte>() + at.of[kTarget] * size,
                   x.data<std::byte>() + at.of[kSource] * size, count * size);
    });
  }
  if (x.dtype() == DType::kF32 && target_dim == 0 && layout.strides[0].of[kSource] == 0) {
    return cpu.ForEachRun(layout, [&](const Offsets& at, int64_t count) {
      cpu.maps.fill(x.data<float>()[at.of[kSource]], out.data<float>() + at.of[kTarget], count);
    });
  }
  // What is neither made of contiguous runs nor a transpose goes element by element.
  if (target_dim < 0 || source_dim < 0 || target_dim == source_dim) {
    return KernelCall(Copy{x, out}).RunPortable(cpu);
  }
  const auto transpose = [&]<typename T>(T) {
    CopyTransposed(cpu.maps, cpu.workers, layout, x.data<T>(), out.data<T>());
  };
  switch (SizeOf(out.dtype())) {
    case 1:
      return transpose(uint8_t{});
    case 2:
      return transpose(uint16_t{});
    case 4:
      return transpose(float{});
    default:
      return transpose(uint64_t{});
  }
}

}  // namespace

void Copy::RunOnCpu(Cpu& cpu) const {
  if (out.elements() == 0) return;
  if (x.dtype() == out.dtype()) return CopySameDType(cpu, x, out);
  const auto move = [](auto in, float* to, int64_t n) {
    std::memcpy(to, in[0], n * sizeof(float));
  };
  Map(cpu.maps, cpu, move, out, x);
}

void CopyAll::RunOnCpu(Cpu& cpu) const {
  for (const auto& [from, to] : copies) cpu.Run(Copy{from, to});
}

}  // namespace weft::kernels
