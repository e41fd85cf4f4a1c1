#include "weft/comm/staging/reduce_parts.h"

#include <algorithm>
#include <vector>

#include "weft/comm/staging/scratch.h"
#include "weft/comm/staging/tiling.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/combine.h"
#include "weft/kernels/builtin/copy.h"

namespace weft::internal {
namespace {

kernels::ReduceFn FunctionOf(ReduceOp op) {
  if (IsLinear(op)) return kernels::ReduceFn::kSum;
  return op == ReduceOp::kMax ? kernels::ReduceFn::kMax : kernels::ReduceFn::kMin;
}

// The elements that follow each other in memory in the last dims.
int64_t ContiguousRun(const Tensor& tensor) {
  if (tensor.contiguous()) return tensor.elements();
  int64_t run = 1;
  for (int dim = tensor.ndim() - 1; dim >= 0; --dim) {
    if (tensor.size(dim) != 1 && tensor.strides()[dim] != run) break;
    run *= tensor.size(dim);
  }
  return run;
}

void DivideIfAverage(Device& device, ReduceOp op, size_t count, const Tensor& sum) {
  if (op != ReduceOp::kAvg) return;
  device.Run(
      kernels::BinaryScalar{kernels::BinaryFn::kDiv, sum, static_cast<double>(count), false, sum});
}

void ReduceContiguous(Device& device, ReduceOp op, std::span<const Tensor> parts,
                      const Tensor& out) {
  device.Run(kernels::Combine{FunctionOf(op), parts, out});
  DivideIfAverage(device, op, parts.size(), out);
}

// For any strides: a tile at a time, in a widened accumulator.
void ReduceThroughAccumulator(Device& device, ReduceOp op, std::span<const Tensor> parts,
                              const Tensor& out, int64_t tile_elements) {
  const int64_t limit = std::min(tile_elements, out.elements());
  const Tensor scratch = Scratch(device, {2 * limit}, Widened(out.dtype()));
  const Tiling tiling(out.shape(), limit);
  for (int64_t i = 0; i < tiling.count(); ++i) {
    const Tensor target = tiling.Tile(out, i);
    const Dims strides = ContiguousStrides(target.shape());
    const Tensor pair[] = {scratch.AsStrided(target.shape(), strides),
                           scratch.AsStrided(target.shape(), strides, limit)};
    device.Run(kernels::Copy{tiling.Tile(parts[0], i), pair[0]});
    for (const Tensor& part : parts.subspan(1)) {
      device.Run(kernels::Copy{tiling.Tile(part, i), pair[1]});
      device.Run(kernels::Combine{FunctionOf(op), pair, pair[0]});
    }
    DivideIfAverage(device, op, parts.size(), pair[0]);
    device.Run(kernels::Copy{pair[0], target});
  }
}

}  // namespace

void ReduceParts(Device& device, ReduceOp op, std::span<const Tensor> parts, const Tensor& out) {
  if (out.elements() == 0) return;
  // A 16-bit sum would be rounded, and could overflow, before its division.
  const bool needs_widening = op == ReduceOp::kAvg && Widened(out.dtype()) != out.dtype();
  int64_t run = ContiguousRun(out);
  for (const Tensor& part : parts) run = std::min(run, ContiguousRun(part));
  if (!needs_widening && run == out.elements()) {
    return ReduceContiguous(device, op, parts, out);
  }

  // On the CPU a kernel is cheap to call, and the accumulator should stay in the cache.
  const bool on_cpu = device.kind() == DeviceKind::kCpu;
  const int64_t shortest_run = on_cpu ? 1 << 9 : 1 << 20,
                tile_elements = on_cpu ? 1 << 12 : 1 << 21;
  if (needs_widening || run < shortest_run) {
    return ReduceThroughAccumulator(device, op, parts, out, tile_elements);
  }
  const Tiling runs(out.shape(), run);
  std::vector<Tensor> tiles(parts.size());
  for (int64_t i = 0; i < runs.count(); ++i) {
    for (size_t part = 0; part < parts.size(); ++part) tiles[part] = runs.Tile(parts[part], i);
    ReduceContiguous(device, op, tiles, runs.Tile(out, i));
  }
}

}  // namespace weft::internal
