// weft's side of an exchange with another library, as C functions.

#include "weft/base/error.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/device.h"
#include "weft/kernels/dlpack.h"

// Imports a tensor, doubles it in place and exports it with its dims reversed. Returns null, after
// printing why, if it is refused.
extern "C" DLManagedTensorVersioned* DoubleAndReverse(DLManagedTensorVersioned* managed) {
  try {
    const auto cpu = weft::MakeCpuDevice();
    const weft::Tensor x = weft::FromDLPack(*cpu, managed);
    cpu->Run(weft::kernels::Binary{weft::kernels::BinaryFn::kAdd, x, x, x});
    weft::Dims order;
    for (int dim = x.ndim() - 1; dim >= 0; --dim) order.push_back(dim);
    return weft::ToDLPack(x.Permute(order));
  } catch (const weft::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return nullptr;
  }
}

// Exports f32[2,3] filled with `value`, in memory that weft allocated.
extern "C" DLManagedTensorVersioned* Filled(double value) {
  return weft::ToDLPack(
      weft::Tensor::Full(*weft::MakeCpuDevice(), {2, 3}, value, weft::DType::kF32));
}
