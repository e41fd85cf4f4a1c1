#pragma once

#include <string_view>

#include "weft/base/device_kind.h"
#include "weft/kernels/cost.h"

namespace weft {

namespace kernels {
class Cpu;
class CudaBackend;
class HostLoops;
}  // namespace kernels

namespace internal {

// A kernel's struct with its type erased, and its entry point on each kind of device.
struct KernelType {
  std::string_view name;
  kernels::Cost (*cost)(const void* kernel);
  bool (*fast_on)(DeviceKind kind, const void* kernel);
  kernels::GpuBody (*gpu_body)(const void* kernel);
  void (*run_portable)(kernels::HostLoops& loops, const void* kernel);
  void (*run_on_cpu)(kernels::Cpu& cpu, const void* kernel);
  void (*run_on_cuda)(kernels::CudaBackend& gpu, const void* kernel);  // Null without a toolkit.
};

// The table of kernels, keyed by type. Only the Bazel rule defines its entries, so code that calls
// a kernel compiles none of its bodies. The linker names this class if a kernel was not listed.
template <typename Kernel>
struct ListedInWeftKernelLibrary {
  static const KernelType kType;
};

}  // namespace internal

// One call of any kernel (see kernel.h), as Device::Run takes it. It only refers to the kernel's
// struct, and so must not outlive it.
class KernelCall {
 public:
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wundefined-var-template"
#endif
  template <typename Kernel>
    requires requires { Kernel::kName; }
  KernelCall(const Kernel& kernel)
      : type_(&internal::ListedInWeftKernelLibrary<Kernel>::kType), kernel_(&kernel) {}
#ifdef __clang__
#pragma clang diagnostic pop
#endif

  std::string_view name() const { return type_->name; }
  kernels::Cost cost() const { return type_->cost(kernel_); }

  // Whether a device of this kind would give the call to a fast body. The answer does not depend on
  // where the tensors are or on their values, so a dry run can ask too.
  bool fast_on(DeviceKind kind) const { return type_->fast_on(kind, kernel_); }
  kernels::GpuBody gpu_body() const { return type_->gpu_body(kernel_); }

  // Runs the portable body on the host, even where a fast body would take the call.
  void RunPortable(kernels::HostLoops& loops) const { type_->run_portable(loops, kernel_); }

 private:
  friend class kernels::Cpu;
  friend class kernels::CudaBackend;

  const internal::KernelType* type_;
  const void* kernel_;
};

}  // namespace weft
