#include "weft/tests/comm/conformance/samples.h"

#include <cmath>

#include "weft/kernels/builtin/copy.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {

Values Pattern(int seed, DType dtype) {
  return [seed, dtype](int64_t i) {
    const int64_t value = (i * 7 + i / 23 + seed * (5 + i % 3)) % 23;
    return static_cast<double>(dtype == DType::kBool ? value % 2 : value - 11);
  };
}

Tensor Blank(Device& device, const Shape& shape, DType dtype, Layout layout) {
  constexpr int kFiller = 99;
  const int last = shape.size() - 1;
  if (last < 0 || layout == Layout::kContiguous) return Tensor::Full(device, shape, kFiller, dtype);
  if (layout == Layout::kGapped) {
    return Tensor::Full(device, shape.With(last, shape[last] + 3), kFiller, dtype)
        .Narrow(last, 1, shape[last]);
  }
  return Tensor::Full(device, shape.With(0, shape[last]).With(last, shape[0]), kFiller, dtype)
      .Transpose(0, last);
}

Tensor Sample(Device& device, const Shape& shape, DType dtype, const Values& values,
              Layout layout) {
  std::vector<double> elements(shape.product());
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = values(i);
  Tensor tensor = Blank(device, shape, dtype, layout);
  device.Run(kernels::Copy{Tensor::FromVector(device, elements, shape), tensor});
  return tensor;
}

void ExpectValues(const Tensor& tensor, const Values& values, std::source_location where) {
  const std::vector<double> actual = tensor.ToVector<double>();
  for (size_t i = 0; i < actual.size(); ++i) {
    const double expected = values(i);
    if (actual[i] == expected || (std::isnan(actual[i]) && std::isnan(expected))) continue;
    Expect(false,
           fmt::format("element {} of {}{} is {}, not {}", i, tensor.dtype(), tensor.shape(),
                       actual[i], expected),
           where);
  }
}

}  // namespace weft::testing
