#include "weft/tests/kernels/cpu/comparison.h"

#include <hwy/targets.h>

#include <cmath>
#include <cstring>

#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

struct NamedDevice {
  std::string name;
  std::shared_ptr<Device> device;
};

// A device chooses its instruction set when it is made.
std::vector<NamedDevice> MakeDevices() {
  std::vector<NamedDevice> devices = {{"3 threads", MakeCpuDevice(3)}};
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_STATIC_TARGET}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    devices.push_back({hwy::TargetName(target), MakeCpuDevice()});
  }
  // This one has the last of those instruction sets, with which large products go to oneDNN.
  devices.push_back({"oneDNN on 4 threads", MakeCpuDevice(4)});
  hwy::SetSupportedTargetsForTest(0);
  return devices;
}

// The index of the first element that differs by too much, or -1.
int64_t FirstMismatch(const std::vector<double>& actual, const std::vector<double>& expected,
                      const std::vector<double>& rounded, DType dtype, const Tolerance& tolerance) {
  const double arithmetic = tolerance.roundings * (dtype == DType::kF64 ? 0x1p-53 : 0x1p-24);
  const double storage = dtype == DType::kBF16 ? 0x1p-8 : dtype == DType::kF16 ? 0x1p-11 : 0;
  const double smallest = dtype == DType::kF16 ? 0x1p-24 : 1e-37;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == rounded[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const double size = std::abs(expected[i]);
    const double allowed = arithmetic * (tolerance.scale + size) + storage * size + smallest;
    if (!std::isfinite(size) || !(std::abs(actual[i] - expected[i]) <= allowed)) return i;
  }
  return -1;
}

}  // namespace

void Run::Call(const KernelCall& call) {
  kernels::HostLoops one_thread([](int64_t n, int64_t, auto range) { range(0, n); });
  reference_ ? call.RunPortable(one_thread) : device_.Run(call);
}

Tensor Run::Input(const Shape& shape, double low, double high) {
  std::vector<double> values(shape.product());
  for (double& value : values) value = low + (high - low) * 0x1p-64 * random_();
  return Values(values).Reshape(shape);
}

Tensor Run::Values(const std::vector<double>& values) {
  return Tensor::FromVector(device_, values, {std::ssize(values)}).Cast(dtype_).Cast(dtype());
}

Tensor Run::Output(const Shape& shape) { return Output(shape, dtype()); }

Tensor Run::Output(const Shape& shape, DType dtype) {
  return outputs_.emplace_back(Tensor::Full(device_, shape, -1024, dtype));
}

void Compare(const Tolerance& tolerance, const std::function<void(Run&)>& code,
             std::source_location where) {
  static const std::vector<NamedDevice> devices = MakeDevices();
  for (const DType dtype : tolerance.dtypes) {
    Run reference(*devices.back().device, dtype, /*reference=*/true);
    code(reference);
    for (const auto& [name, device] : devices) {
      Run run(*device, dtype, /*reference=*/false);
      code(run);
      for (size_t i = 0; i < run.outputs().size(); ++i) {
        const Tensor &output = run.outputs()[i], &exact = reference.outputs()[i];
        const auto actual = output.ToVector<double>(), expected = exact.ToVector<double>();
        const auto rounded = exact.Cast(output.dtype()).ToVector<double>();
        const int64_t at = FirstMismatch(actual, expected, rounded, output.dtype(), tolerance);
        if (at < 0) continue;
        Expect(false,
               fmt::format("{}, {}: element {} of output {}, {}, is {} and should be {}", name,
                           dtype, at, i, output.shape(), actual[at], expected[at]),
               where);
      }
    }
  }
}

void ExpectSameBits(const Tensor& a, const Tensor& b, std::source_location where) {
  Expect(a.bytes() == b.bytes() &&
             std::memcmp(a.Contiguous().data(), b.Contiguous().data(), a.bytes()) == 0,
         "the same bits", where);
}

}  // namespace weft::testing
