#pragma once

#include "weft/kernels/grid/box_copy.h"
#include "weft/kernels/grid/gemm.h"
#include "weft/kernels/grid/grid_launcher.h"
#include "weft/kernels/portable/portable_kernels.h"

namespace weft::internal {

// The kernels of a GPU: the portable ones, with float products handed to BLAS.
template <typename Backend>
class GridKernels final : public PortableKernels<GridLauncher<Backend>> {
  using Launcher = GridLauncher<Backend>;
  using Portable = PortableKernels<Launcher>;

 public:
  explicit GridKernels(Backend& backend) : Portable(Launcher(backend)) {}

  void Copy(const Tensor& x, const Tensor& out) override {
    backend().Reach(x);
    backend().Reach(out);
    Portable::Copy(x, out);
  }

  void CopyAll(std::span<const CopyPair> copies) override {
    // A single box needs no table.
    if (copies.size() == 1) return Copy(copies[0].from, copies[0].to);
    BoxCopies boxes;
    for (const auto& [from, to] : copies) {
      backend().Reach(from);
      backend().Reach(to);
      boxes.Add(MakeLayout({&to, &from}), to.dtype(), from.data(), to.data());
    }
    boxes.Launch(this->launcher());
  }

  void Combine(ReduceFn fn, std::span<const Tensor> parts, const Tensor& out) override {
    for (const Tensor& part : parts) backend().Reach(part);
    backend().Reach(out);
    Portable::Combine(fn, parts, out);
  }

  void Matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) override {
    const int64_t k = a.shape().back();
    if (IsFloat(out.dtype()) && out.elements() > 0 && k > 0) {
      const Factor left = Prepare(a);
      const Factor right = Prepare(b);
      GemmShape shape = RowMajorGemm(a.dtype(), out.shape(), k, left.form, right.form);
      shape.wide_result = out.dtype() != a.dtype();
      if (backend().Multiply({shape, right.data, left.data, bias.data(), out.data()})) return;
    }
    Portable::Matmul(a, b, bias, out);
  }

 private:
  struct Factor {
    GemmFactor form;
    const void* data;
    typename Launcher::template Buffer<std::byte> copy;
  };

  Backend& backend() { return this->launcher().backend(); }

  Factor Prepare(const Tensor& x) {
    const std::optional<GemmFactor> form = AsGemmFactor(x.shape(), x.strides());
    auto copy = this->launcher().template Scratch<std::byte>(form ? 0 : x.bytes());
    if (form) return {*form, x.data(), std::move(copy)};
    BoxCopies boxes;
    boxes.Add(MakeLayout(x.shape(), x.strides()), x.dtype(), x.data(), copy.get());
    boxes.Launch(this->launcher());
    return {*AsGemmFactor(x.shape(), ContiguousStrides(x.shape())), copy.get(), std::move(copy)};
  }
};

}  // namespace weft::internal
