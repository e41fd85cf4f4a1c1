#pragma once

#include <functional>
#include <random>
#include <source_location>
#include <vector>

#include "weft/kernels/kernel.h"

namespace weft::testing {

// One run of a piece of test code, on one device. Each run gets the same inputs. The reference run
// computes in f64, with the portable bodies.
class Run {
 public:
  Run(Device& device, DType dtype, bool reference)
      : device_(device), dtype_(dtype), reference_(reference) {}

  void Call(const KernelCall& call);

  // Floats from `low` to `high`, or these floats.
  Tensor Input(const Shape& shape, double low = -2, double high = 2);
  Tensor Values(const std::vector<double>& values);
  // Filled with a value that no kernel here gives, and compared when the run ends.
  Tensor Output(const Shape& shape);
  Tensor WideOutput(const Shape& shape) { return Output(shape, Widened(dtype())); }
  Tensor Output(const Shape& shape, DType dtype);

  Device& device() const { return device_; }
  DType dtype() const { return reference_ ? DType::kF64 : dtype_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }

 private:
  Device& device_;
  DType dtype_;
  bool reference_;
  std::mt19937_64 random_;
  std::vector<Tensor> outputs_;
};

// Runs `code` with the portable kernels in f64, on inputs rounded to the dtype. Then runs it with
// the CPU's kernels for each instruction set that this processor has, and on several threads.
// Throws unless all outputs agree within roundings * epsilon * (scale + |expected|), where the
// epsilon is that of the arithmetic, plus one rounding to a 16-bit dtype.
struct Tolerance {
  double roundings = 8;
  double scale = 1;
  std::vector<DType> dtypes = {DType::kF32, DType::kBF16, DType::kF16};
};
void Compare(const Tolerance& tolerance, const std::function<void(Run&)>& code,
             std::source_location where = std::source_location::current());

// Throws unless the two hold the same bits.
void ExpectSameBits(const Tensor& a, const Tensor& b,
                    std::source_location where = std::source_location::current());

}  // namespace weft::testing
