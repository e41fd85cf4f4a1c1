#include "weft/kernels/tensor.h"

#include <optional>

#include "weft/base/error.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/device.h"

namespace weft {
namespace {

struct WrappedStorage : internal::Storage {
  Tensor anchor;  // An empty tensor, which keeps the device alive as any allocation does.
  std::function<void()> on_release;
};

void ReleaseWrapped(internal::Storage* storage) {
  auto* wrapped = static_cast<WrappedStorage*>(storage);
  if (wrapped->on_release) wrapped->on_release();
  delete wrapped;
}

void CheckDim(const Tensor& tensor, int64_t dim, std::string_view who) {
  if (dim < 0 || dim >= tensor.ndim()) {
    Fail("{}: dim {} is out of range for {}{}", who, dim, tensor.dtype(), tensor.shape());
  }
}

void CheckRange(const Tensor& tensor, int dim, int64_t start, int64_t length) {
  if (start < 0 || length < 0 || start > tensor.size(dim) - length) {
    Fail("narrow: {} elements from {} do not fit in dim {} of {}{}", length, start, dim,
         tensor.dtype(), tensor.shape());
  }
}

// The strides with which `shape` views a non-empty tensor's elements in order, if there are any.
std::optional<Dims> ViewStrides(const Tensor& tensor, const Shape& shape) {
  Dims strides = shape;
  int source = tensor.ndim();
  // What is left of the run of evenly spaced elements that new dims are being cut from.
  int64_t run = 1, step = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    while (run % shape[dim] != 0) {
      if (tensor.size(--source) == 1) continue;
      if (run == 1) step = tensor.strides()[source];
      if (tensor.strides()[source] != run * step) return std::nullopt;
      run *= tensor.size(source);
    }
    strides[dim] = step;
    step *= shape[dim];
    run /= shape[dim];
  }
  return strides;
}

}  // namespace

Tensor Tensor::Empty(Device& device, const Shape& shape, DType dtype) {
  Tensor tensor({}, dtype, shape, shape);
  // Every op comes through here, so ordinary shapes are checked and given strides in one loop.
  int64_t elements = 1;
  bool ordinary = true;
  for (int dim = shape.size() - 1; dim >= 0 && ordinary; --dim) {
    tensor.strides_[dim] = elements;
    ordinary = shape[dim] > 0 && !__builtin_mul_overflow(elements, shape[dim], &elements);
  }
  if (!ordinary || elements > INT32_MAX) {
    CheckShape(shape);
    tensor.strides_ = ContiguousStrides(shape);
    elements = shape.product();
  }
  tensor.elements_ = elements;
  tensor.storage_ = Reference(internal::AllocateStorage(device, elements * SizeOf(dtype)));
  tensor.data_ = tensor.storage_.get()->data;
  return tensor;
}

Tensor Tensor::Full(Device& device, const Shape& shape, Scalar value, DType dtype) {
  Tensor tensor = Empty(device, shape, dtype);
  device.Run(kernels::Fill{value, tensor});
  return tensor;
}

Tensor Tensor::FromHost(Device& device, const void* data, const Shape& shape, DType dtype) {
  Tensor tensor = Empty(device, shape, dtype);
  if (tensor.elements_ > 0) device.Upload(data, tensor.data_, tensor.bytes());
  return tensor;
}

Tensor Tensor::Wrap(Device& device, void* data, const Shape& shape, const Dims& strides,
                    DType dtype, std::function<void()> release) {
  CheckShape(shape);
  if (strides.size() != shape.size()) {
    Fail("wrap: shape {} and strides {} differ in length", shape, strides);
  }
  if (shape.product() > 0 && device.kind() != DeviceKind::kMeta) {
    if (data == nullptr) Fail("wrap: the data of {}{} is null", dtype, shape);
    if (reinterpret_cast<uintptr_t>(data) % SizeOf(dtype) != 0) {
      Fail("wrap: the data of {}{} is at {}, which is not a multiple of {}", dtype, shape, data,
           SizeOf(dtype));
    }
  }
  auto* storage = new WrappedStorage{
      {.wrapped = true,
       .release = ReleaseWrapped,
       .device = &device,
       .data = static_cast<std::byte*>(data)},
      Empty(device, {0}, dtype),
      std::move(release),
  };
  Tensor tensor;
  tensor.storage_ = Reference(storage);
  tensor.data_ = storage->data;
  tensor.dtype_ = dtype;
  return tensor.AsStrided(shape, strides);
}

Tensor Tensor::AsStrided(const Shape& shape, const Dims& strides, int64_t offset) const {
  Tensor view(storage_, dtype_, shape, strides);
  int64_t elements = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    if (shape[dim] != 1 && strides[dim] != elements) view.contiguous_ = false;
    elements *= shape[dim];
  }
  view.elements_ = elements;
  if (elements == 0) view.contiguous_ = true;
  view.data_ = data_ == nullptr || elements == 0 ? data_ : data_ + offset * SizeOf(dtype_);
  return view;
}

Tensor Tensor::Narrow(int dim, int64_t start, int64_t length) const {
  CheckDim(*this, dim, "narrow");
  CheckRange(*this, dim, start, length);
  return AsStrided(shape_.With(dim, length), strides_, start * strides_[dim]);
}

Tensor Tensor::Narrow(const Box& box) const {
  if (box.shape.size() != ndim() || box.offset.size() != ndim()) {
    Fail("narrow: box {} does not have the dims of {}{}", box, dtype_, shape_);
  }
  int64_t offset = 0;
  for (int dim = 0; dim < ndim(); ++dim) {
    CheckRange(*this, dim, box.offset[dim], box.shape[dim]);
    offset += box.offset[dim] * strides_[dim];
  }
  return AsStrided(box.shape, strides_, offset);
}

Tensor Tensor::Permute(const Dims& order) const {
  Shape shape;
  Dims strides;
  unsigned seen = 0;
  for (int64_t dim : order) {
    CheckDim(*this, dim, "permute");
    seen |= 1U << dim;
    shape.push_back(shape_[static_cast<int>(dim)]);
    strides.push_back(strides_[static_cast<int>(dim)]);
  }
  if (order.size() != ndim() || seen != (1U << ndim()) - 1) {
    Fail("permute: {} does not name each dim of {}{} once", order, dtype_, shape_);
  }
  return AsStrided(shape, strides);
}

Tensor Tensor::Transpose(int dim0, int dim1) const {
  CheckDim(*this, dim0, "transpose");
  CheckDim(*this, dim1, "transpose");
  Shape shape = shape_;
  Dims strides = strides_;
  std::swap(shape[dim0], shape[dim1]);
  std::swap(strides[dim0], strides[dim1]);
  return AsStrided(shape, strides);
}

Tensor Tensor::Expand(const Shape& shape) const {
  if (shape == shape_) return *this;
  CheckShape(shape);
  const int added = shape.size() - ndim();
  Dims strides = Dims::Filled(shape.size(), 0);
  for (int dim = 0; dim < ndim(); ++dim) {
    if (added < 0 || (shape_[dim] != 1 && shape_[dim] != shape[added + dim])) {
      Fail("expand: {}{} does not broadcast to {}", dtype_, shape_, shape);
    }
    if (shape_[dim] != 1) strides[added + dim] = strides_[dim];
  }
  return AsStrided(shape, strides);
}

Tensor Tensor::Reshape(const Shape& shape) const {
  CheckShape(shape);
  if (shape.product() != elements_) {
    Fail("reshape: {}{} has {} elements, but {} has {}", dtype_, shape_, elements_, shape,
         shape.product());
  }
  if (contiguous_) return AsStrided(shape, ContiguousStrides(shape));
  if (const auto strides = ViewStrides(*this, shape)) return AsStrided(shape, *strides);
  return Clone().AsStrided(shape, ContiguousStrides(shape));
}

Tensor Tensor::Contiguous() const { return contiguous_ ? *this : Clone(); }

Tensor Tensor::Cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = Empty(device(), shape_, dtype);
  device().Run(kernels::Copy{*this, result});
  return result;
}

Tensor Tensor::To(Device& target) const {
  if (&target == &device()) return *this;
  Tensor result = Empty(target, shape_, dtype_);
  if (target.kind() == DeviceKind::kMeta) return result;
  if (target.kind() == DeviceKind::kCpu) {
    ToHost(result.data_);
  } else if (elements_ > 0 && device().kind() == DeviceKind::kCpu) {
    target.Upload(Contiguous().data_, result.data_, bytes());
  } else if (elements_ > 0) {
    std::vector<std::byte> staging(bytes());
    ToHost(staging.data());
    target.Upload(staging.data(), result.data_, bytes());
  }
  return result;
}

Tensor Tensor::Clone() const {
  Tensor result = Empty(device(), shape_, dtype_);
  device().Run(kernels::Copy{*this, result});
  return result;
}

void Tensor::ToHost(void* destination) const {
  if (elements_ > 0) device().Download(Contiguous().data_, destination, bytes());
}

void Tensor::CheckCount(size_t count, const Shape& shape) {
  CheckShape(shape);
  if (std::cmp_not_equal(count, shape.product())) {
    Fail("{} values cannot fill shape {}, which has {} elements", count, shape, shape.product());
  }
}

}  // namespace weft
