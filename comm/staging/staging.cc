#include "weft/comm/staging/staging.h"

#include <algorithm>

#include "weft/comm/staging/scratch.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/copy_all.h"

namespace weft::internal {
namespace {

bool LieInARow(std::span<const Tensor> views) {
  const std::byte* next = views[0].data<std::byte>();
  for (const Tensor& view : views) {
    if (!view.contiguous() || view.data<std::byte>() != next) return false;
    next += view.bytes();
  }
  return true;
}

}  // namespace

Tensor BlockOf(const Tensor& blocks, const Shape& shape, int64_t i) {
  return blocks.AsStrided(shape, ContiguousStrides(shape), i * shape.product());
}

Tensor Staging::Buffer(const Shape& shape, DType dtype) {
  if (used_ == buffers_.size()) buffers_.emplace_back();
  Tensor& buffer = buffers_[used_++];
  if (!buffer.defined() || buffer.dtype() != dtype || buffer.elements() < shape.product()) {
    buffer = {};
    buffer = Scratch(device_, shape, dtype);
  }
  return buffer.shape() == shape ? buffer : BlockOf(buffer, shape, 0);
}

Tensor Staging::Outgoing(std::span<const Tensor> views, DType dtype) {
  return ContiguousBuffer(views, dtype, true);
}

Tensor Staging::Incoming(std::span<const Tensor> views, DType dtype) {
  return ContiguousBuffer(views, dtype, false);
}

Tensor Staging::ContiguousBuffer(std::span<const Tensor> views, DType dtype, bool outgoing) {
  const Tensor& first = views[0];
  const Shape shape =
      views.size() == 1 ? first.shape() : Shape{std::ssize(views) * first.elements()};
  if (first.dtype() == dtype && LieInARow(views)) {
    return views.size() == 1 ? first : BlockOf(first, shape, 0);
  }
  Tensor buffer = Buffer(shape, dtype);
  for (int64_t i = 0; i < std::ssize(views); ++i) {
    const Tensor block = BlockOf(buffer, first.shape(), i);
    if (outgoing) {
      packs_.push_back({views[i], block});
    } else {
      unpacks_.push_back({block, views[i]});
    }
  }
  return buffer;
}

void Staging::Flush(std::vector<kernels::CopyPair>& copies) {
  if (copies.empty()) return;
  const auto converts = [](const kernels::CopyPair& copy) {
    return copy.from.dtype() != copy.to.dtype();
  };
  if (std::ranges::any_of(copies, converts)) {
    for (const kernels::CopyPair& copy : copies) device_.Run(kernels::Copy{copy.from, copy.to});
  } else {
    device_.Run(kernels::CopyAll{copies});
  }
  copies.clear();
}

}  // namespace weft::internal
