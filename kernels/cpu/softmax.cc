#include "weft/kernels/builtin/softmax.h"

#include <cmath>

#include "weft/kernels/builtin/cross_entropy.h"
#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/cpu/cpu.h"

namespace weft::kernels {

void Softmax::RunOnCpu(Cpu& cpu) const {
  const int64_t n = x.size(1);
  cpu.workers.Split(x.size(0), 4 * n, [&](int64_t begin, int64_t end, Scratch& scratch) {
    float* const buffer = scratch.Reserve(n);
    for (int64_t at = begin * n; at < end * n; at += n) {
      const float* from = cpu.Floats(x).Read(at, n, buffer);
      float* to = cpu.Floats(out).Target(at, buffer);
      const float largest = cpu.rows.max(from, n);
      const double sum = cpu.rows.sum_exp(from, 1, largest, log ? nullptr : to, n);
      if (log) {
        // In two steps, since a large maximum would swallow the logarithm.
        cpu.rows.shift_scale(from, largest, 1, to, n);
        cpu.rows.shift_scale(to, static_cast<float>(std::log(sum)), 1, to, n);
      } else {
        cpu.rows.shift_scale(to, 0, static_cast<float>(1 / sum), to, n);
      }
      cpu.Floats(out).Write(at, n, to);
    }
  });
}

void SoftmaxGrad::RunOnCpu(Cpu& cpu) const {
  const int64_t n = y.size(1);
  cpu.workers.Split(y.size(0), 4 * n, [&](int64_t begin, int64_t end, Scratch& scratch) {
    const auto [y_buffer, dy_buffer] = scratch.Arrays(n, n);
    for (int64_t at = begin * n; at < end * n; at += n) {
      const float* output = cpu.Floats(y).Read(at, n, y_buffer);
      const float* grad = cpu.Floats(dy).Read(at, n, dy_buffer);
      float* to = cpu.Floats(dx).Target(at, y_buffer);
      if (log) {
        cpu.Loop(UnaryFn::kExp)(output, to, n);
        cpu.rows.add_scaled(grad, to, static_cast<float>(-cpu.rows.sum(grad, n)), to, n);
      } else {
        cpu.rows.scaled_product(output, grad, static_cast<float>(cpu.rows.dot(output, grad, n)), 1,
                                to, n);
      }
      cpu.Floats(dx).Write(at, n, to);
    }
  });
}

void CrossEntropy::RunOnCpu(Cpu& cpu) const {
  const int64_t rows = x.size(0), n = x.size(1);
  const int64_t* const labels = target.data<int64_t>();
  Cpu::CheckIndices(labels, rows, {0, n, "cross_entropy"});
  Reduce{ReduceFn::kLogSumExp, x.Reshape({rows, n, 1}), 1, log_sum_exp.Reshape({rows, 1})}.RunOnCpu(
      cpu);
  for (int64_t row = 0; row < rows; ++row) {
    float logit = 0;
    loss.data<float>()[row] =
        log_sum_exp.data<float>()[row] - *cpu.Floats(x).Read(row * n + labels[row], 1, &logit);
  }
}

void CrossEntropyGrad::RunOnCpu(Cpu& cpu) const {
  const int64_t n = x.size(1);
  cpu.workers.Split(x.size(0), 4 * n, [&](int64_t begin, int64_t end, Scratch&) {
    Block buffer;
    for (int64_t row = begin; row < end; ++row) {
      const float weight = scale.data<float>()[row], shift = log_sum_exp.data<float>()[row];
      const int64_t label = target.data<int64_t>()[row];
      ForBlocks(0, n, [&](int64_t column, int64_t count) {
        const int64_t at = row * n + column, start = first + column;
        float* to = cpu.Floats(dx).Target(at, buffer.values);
        if (weight == 0) {
          cpu.maps.fill(0, to, count);
        } else {
          cpu.rows.sum_exp(cpu.Floats(x).Read(at, count, buffer.values), 1, shift, to, count);
          if (label >= start && label < start + count) to[label - start] -= 1;
          cpu.rows.shift_scale(to, 0, weight, to, count);
        }
        cpu.Floats(dx).Write(at, count, to);
      });
    }
  });
}

}  // namespace weft::kernels
