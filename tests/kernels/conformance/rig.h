#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <limits>
#include <memory>
#include <random>
#include <source_location>
#include <vector>

#include "weft/kernels/kernel.h"
#include "weft/tests/kernels/conformance/emulated_gpu.h"

namespace weft::testing {

inline constexpr DType kFloats[] = {DType::kF32, DType::kF64, DType::kBF16, DType::kF16};
inline constexpr DType kNumbers[] = {DType::kF32, DType::kF64, DType::kBF16,
                                     DType::kF16, DType::kI32, DType::kI64};
inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A tensor's elements in row-major order.
using Values = std::vector<double>;

// What `value` becomes in a tensor of `dtype`.
double Rounded(double value, DType dtype);

// A tensor, and its elements when it was made.
struct Input : Tensor {
  Values values;
  double operator[](int64_t i) const { return values[i]; }
};

// One way of running the kernels under test. Data goes in and out without the help of any kernel.
class Rig {
 public:
  // Runs the rest of the test case once for each way.
  static Rig Each();

  template <typename Kernel>
  void Run(const Kernel& kernel) {
    if (emulated_) return emulated_->Run(kernel);
    if (portable_) return KernelCall(kernel).RunPortable(*portable_);
    device_->Run(kernel);
  }

  Device& device() { return *device_; }
  // It is null unless the kernels run on the emulator.
  EmulatedGpu* emulated() { return emulated_.get(); }
  void Synchronize();

  // Contiguous, `skew` elements past an aligned address.
  Input Make(const Shape& shape, DType dtype, Values values, int skew = 0);
  // Floats in [low, high]; integers in that range times 10; any bools.
  Input Random(const Shape& shape, DType dtype, double low = -2, double high = 2, int skew = 0);
  // Integers in [0, size).
  Input Indices(const Shape& shape, int64_t size);
  // Filled with garbage, so that an element left unwritten shows.
  Tensor Out(const Shape& shape, DType dtype, int skew = 0);
  // A view, with its elements.
  Input View(const Tensor& view) { return {view, Read(view)}; }

  Values Read(const Tensor& tensor);

  // Allows half a unit in the last place of the tensor's dtype for the final rounding, and a few
  // units of the dtype it was computed in, relative to the larger of the value and `magnitude`: the
  // size of the terms that it was summed from. Integers must be exact.
  void Expect(const Tensor& tensor, const Values& expected, double magnitude = 0,
              std::source_location where = std::source_location::current());
  void ExpectExactly(const Tensor& tensor, const Values& expected,
                     std::source_location where = std::source_location::current());

 private:
  std::shared_ptr<Device> device_;
  std::unique_ptr<kernels::HostLoops> portable_;
  std::unique_ptr<EmulatedGpu> emulated_;
  std::mt19937_64 random_{2024};
  std::unique_ptr<Catch::ScopedMessage> label_;
};

// fn(0), fn(1), ...
Values Tabulate(int64_t n, const std::function<double(int64_t)>& fn);

}  // namespace weft::testing

// Prints dtypes and shapes in CAPTURE.
template <>
struct Catch::StringMaker<weft::DType> {
  static std::string convert(weft::DType dtype) { return std::string(format_as(dtype)); }
};
