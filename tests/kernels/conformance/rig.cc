#include "rig.h"

#include <fmt/format.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>
#include <cstring>

#include "weft/kernels/cuda_device.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

// Small uneven pieces, last first: a kernel may assume nothing about how work is divided.
void Backwards(int64_t n, int64_t grain, kernels::HostLoops::Range range) {
  const int64_t piece = grain / 3 + 1;
  for (int64_t end = n; end > 0; end -= piece) range(std::max<int64_t>(end - piece, 0), end);
}

void Compare(const Tensor& tensor, const Values& actual, const Values& expected,
             const std::function<double(double)>& allowed, std::source_location where) {
  REQUIRE(actual.size() == expected.size());
  std::string difference;
  for (size_t i = 0; i < actual.size() && difference.empty(); ++i) {
    const double rounded = Rounded(expected[i], tensor.dtype());
    if (actual[i] == rounded || (std::isnan(actual[i]) && std::isnan(rounded))) continue;
    if (std::isfinite(rounded) && std::abs(actual[i] - expected[i]) <= allowed(expected[i]))
      continue;
    difference =
        fmt::format("{}:{}: element {} of {}{} is {}, not {}", where.file_name(), where.line(), i,
                    tensor.dtype(), tensor.shape(), actual[i], expected[i]);
  }
  CHECK(difference == "");  // NOLINT(readability-container-size-empty): Catch2 then prints it.
}

}  // namespace

double Rounded(double value, DType dtype) {
  return VisitDType(dtype,
                    [&]<typename T>(T) { return static_cast<double>(Scalar(value).as<T>()); });
}

Values Tabulate(int64_t n, const std::function<double(int64_t)>& fn) {
  Values values(n);
  for (int64_t i = 0; i < n; ++i) values[i] = fn(i);
  return values;
}

// One loud skip, so that the other test cases are reported as passed on the devices they ran on.
TEST_CASE("the kernel suite also runs on a GPU") {
  const GpuInventory gpus = FindGpus();
  if (gpus.names.empty()) SkipUnlessRequired("WEFT_REQUIRE_GPU", "no GPU: " + gpus.why_none);
  CHECK(MakeCudaDevice()->kind() == DeviceKind::kCuda);
}

Rig Rig::Each() {
  std::vector<std::string> names = {"portable", "cpu", "cpu, 2 threads", "emulated gpu"};
  if (!FindGpus().names.empty()) names.emplace_back("cuda");
  const std::string name = GENERATE_COPY(from_range(names));
  Rig rig;
  rig.device_ = name == "cuda" ? MakeCudaDevice() : MakeCpuDevice(name == "cpu, 2 threads" ? 2 : 1);
  if (name == "portable") {
    rig.portable_ = std::make_unique<kernels::HostLoops>(Backwards);
  } else if (name == "emulated gpu") {
    rig.emulated_ = std::make_unique<EmulatedGpu>();
  }
  rig.label_ = std::make_unique<Catch::ScopedMessage>(
      Catch::MessageBuilder("INFO", CATCH_INTERNAL_LINEINFO, Catch::ResultWas::Info)
      << "on " << name);
  return rig;
}

void Rig::Synchronize() {
  device_->Synchronize();
  if (emulated_) emulated_->Synchronize();
}

Tensor Rig::Out(const Shape& shape, DType dtype, int skew) {
  const Tensor whole = Tensor::Empty(*device_, {shape.product() + skew}, dtype);
  const std::string garbage(whole.bytes(), dtype == DType::kBool ? '\x01' : '\x7b');
  if (!garbage.empty()) device_->Upload(garbage.data(), whole.data(), whole.bytes());
  return whole.AsStrided(shape, ContiguousStrides(shape), skew);
}

Input Rig::Make(const Shape& shape, DType dtype, Values values, int skew) {
  REQUIRE(std::ssize(values) == shape.product());
  const Tensor tensor = Out(shape, dtype, skew);
  VisitDType(dtype, [&]<typename T>(T) {
    const auto elements = std::make_unique<T[]>(values.size());
    T* next = elements.get();
    for (double& value : values) value = static_cast<double>(*next++ = Scalar(value).as<T>());
    if (!values.empty()) device_->Upload(elements.get(), tensor.data(), tensor.bytes());
  });
  return {tensor, std::move(values)};
}

Input Rig::Random(const Shape& shape, DType dtype, double low, double high, int skew) {
  Values values(shape.product());
  for (double& value : values) {
    const double unit = static_cast<double>(random_() >> 11) * 0x1p-53;
    value = low + (high - low) * unit;
    if (IsInteger(dtype)) value *= 10;
    if (dtype == DType::kBool) value = unit < 0.5;
  }
  return Make(shape, dtype, std::move(values), skew);
}

Input Rig::Indices(const Shape& shape, int64_t size) {
  return Make(shape, DType::kI64,
              Tabulate(shape.product(), [&](int64_t) { return random_() % size; }));
}

Values Rig::Read(const Tensor& tensor) {
  Values values(tensor.elements());
  if (values.empty()) return values;
  int64_t span = 1;
  for (int d = 0; d < tensor.ndim(); ++d) span += (tensor.size(d) - 1) * tensor.strides()[d];
  VisitDType(tensor.dtype(), [&]<typename T>(T) {
    const auto memory = std::make_unique<T[]>(span);
    const T* elements = memory.get();
    tensor.device().Download(tensor.data(), memory.get(), span * sizeof(T));
    const bool contiguous = tensor.contiguous();
    for (int64_t i = 0, n = tensor.elements(); i < n; ++i) {
      int64_t offset = contiguous ? i : 0;
      for (int64_t d = tensor.ndim() - 1, rest = i; !contiguous && d >= 0; --d) {
        offset += rest % tensor.shape()[d] * tensor.strides()[d];
        rest /= tensor.shape()[d];
      }
      values[i] = static_cast<double>(elements[offset]);
    }
  });
  return values;
}

void Rig::Expect(const Tensor& tensor, const Values& expected, double magnitude,
                 std::source_location where) {
  const DType dtype = tensor.dtype();
  const double computing = dtype == DType::kF64 ? 32 * 0x1p-53 : 16 * 0x1p-24;
  const double rounding = dtype == DType::kBF16 ? 0x1p-8 : dtype == DType::kF16 ? 0x1p-11 : 0;
  const double underflow = dtype == DType::kF16 ? 0x1p-25 : dtype == DType::kF64 ? 1e-307 : 1e-37;
  const auto allowed = [&](double value) {
    if (!IsFloat(dtype)) return 0.0;
    const double size = std::abs(value);
    return rounding * size + computing * std::max(size, magnitude) + underflow;
  };
  Compare(tensor, Read(tensor), expected, allowed, where);
}

void Rig::ExpectExactly(const Tensor& tensor, const Values& expected, std::source_location where) {
  Compare(tensor, Read(tensor), expected, [](double) { return 0.0; }, where);
}

}  // namespace weft::testing
