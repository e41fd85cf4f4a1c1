#include "weft/kernels/builtin/norm.h"

#include <cmath>

#include "weft/kernels/cpu/column_sums.h"
#include "weft/kernels/cpu/cpu.h"

namespace weft::kernels {
namespace {

// A row is normalised as (x - mean) * scale.
struct Statistics {
  float mean, scale;
};

// `buffer` has room for the row, and is not x.
Statistics Measure(const simd::Rows& rows, const NormArgs& args, const float* x, int64_t n,
                   float* buffer) {
  const auto count = static_cast<double>(n);
  float mean = 0;
  if (args.center) {
    // Squares about the mean lose nothing to a large offset.
    mean = static_cast<float>(rows.sum(x, n) / count);
    rows.shift_scale(x, mean, 1, buffer, n);
    x = buffer;
  }
  const double variance = rows.wide_sum_squares(x, n) / count;
  return {mean, static_cast<float>(1 / std::sqrt(variance + args.epsilon))};
}

}  // namespace

void Norm::RunOnCpu(Cpu& cpu) const {
  const int64_t n = x.size(1);
  cpu.workers.Split(x.size(0), 2 * n, [&](int64_t begin, int64_t end, Scratch& scratch) {
    const auto [x_buffer, out_buffer, weight_buffer, bias_buffer] = scratch.Arrays(n, n, n, n);
    const float* gain = weight.defined() ? cpu.Floats(weight).Read(0, n, weight_buffer) : nullptr;
    const float* offset = bias.defined() ? cpu.Floats(bias).Read(0, n, bias_buffer) : nullptr;
    for (int64_t at = begin * n; at < end * n; at += n) {
      const float* from = cpu.Floats(x).Read(at, n, x_buffer);
      if (sum.defined()) {
        float* total = cpu.Floats(sum).Target(at, x_buffer);
        cpu.Loop(BinaryFn::kAdd)(from, cpu.Floats(residual).Read(at, n, out_buffer), total, n);
        cpu.Floats(sum).Write(at, n, total);
        // Backward sees the sum as it was rounded, so the norm must too.
        from = cpu.Floats(sum).Read(at, n, x_buffer);
      }
      float* to = cpu.Floats(out).Target(at, out_buffer);
      const auto [mean, scale] = Measure(cpu.rows, args, from, n, out_buffer);
      if (gain != nullptr) {
        cpu.rows.scaled_product(gain, from, mean, scale, to, n);
      } else {
        cpu.rows.shift_scale(from, mean, scale, to, n);
      }
      if (offset != nullptr) cpu.Loop(BinaryFn::kAdd)(to, offset, to, n);
      cpu.Floats(out).Write(at, n, to);
    }
  });
}

void NormGrad::RunOnCpu(Cpu& cpu) const {
  const int64_t n = x.size(1);
  const auto count = static_cast<double>(n);
  cpu.workers.Split(x.size(0), 4 * n, [&](int64_t begin, int64_t end, Scratch& scratch) {
    const auto [x_buffer, dy_buffer, weight_buffer, normed] = scratch.Arrays(n, n, n, n);
    const float* gain = weight.defined() ? cpu.Floats(weight).Read(0, n, weight_buffer) : nullptr;
    for (int64_t at = begin * n; at < end * n; at += n) {
      const float* from = cpu.Floats(x).Read(at, n, x_buffer);
      const auto [mean, scale] = Measure(cpu.rows, args, from, n, normed);
      cpu.rows.shift_scale(from, mean, scale, normed, n);
      const float* grad = cpu.Floats(dy).Read(at, n, dy_buffer);
      if (gain != nullptr) {
        cpu.Loop(BinaryFn::kMul)(grad, gain, dy_buffer, n);
        grad = dy_buffer;
      }
      // dx = (grad - normed * mean(grad * normed) - mean(grad)) * scale.
      const auto along = static_cast<float>(cpu.rows.dot(grad, normed, n) / count);
      const auto mean_grad = static_cast<float>(args.center ? cpu.rows.sum(grad, n) / count : 0);
      float* to = cpu.Floats(dx).Target(at, x_buffer);
      cpu.rows.add_scaled(grad, normed, -along, to, n);
      cpu.rows.shift_scale(to, mean_grad, scale, to, n);
      if (addend.defined()) {
        cpu.Loop(BinaryFn::kAdd)(to, cpu.Floats(addend).Read(at, n, normed), to, n);
      }
      cpu.Floats(dx).Write(at, n, to);
    }
  });
}

void NormWeightGrad::RunOnCpu(Cpu& cpu) const {
  const int64_t rows = x.size(0), n = x.size(1);
  auto* const statistics = cpu.workers.shared().Reserve<Statistics>(rows);
  cpu.workers.Split(rows, n, [&](int64_t begin, int64_t end, Scratch& scratch) {
    const auto [x_buffer, buffer] = scratch.Arrays(n, n);
    for (int64_t row = begin; row < end; ++row) {
      statistics[row] =
          Measure(cpu.rows, args, cpu.Floats(x).Read(row * n, n, x_buffer), n, buffer);
    }
  });
  cpu.workers.Split(n, rows, [&](int64_t begin, int64_t end, Scratch&) {
    ForBlocks(begin, end, [&](int64_t column, int64_t count) {
      ColumnSums sums(cpu.maps, count);
      Block terms, buffer;
      for (int64_t row = 0; row < rows; ++row) {
        cpu.rows.scaled_product(cpu.Floats(dy).Read(row * n + column, count, buffer.values),
                                cpu.Floats(x).Read(row * n + column, count, terms.values),
                                statistics[row].mean, statistics[row].scale, terms.values, count);
        sums.Add(terms.values);
      }
      cpu.Floats(dweight).Write(column, count, sums.Finish(1));
    });
  });
}

}  // namespace weft::kernels
