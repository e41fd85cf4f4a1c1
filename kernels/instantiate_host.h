#pragma once

#include "weft/kernels/cpu/cpu.h"
#include "weft/kernels/kernel_call.h"

// The part of a kernel's table entry that the host's compiler builds. Only the files that
// weft_kernel_library generates include this.
namespace weft::internal {

// instantiate_cuda.cuh defines this.
template <typename Kernel>
void RunOnCuda(kernels::CudaBackend& gpu, const void* kernel);

template <typename Kernel>
struct HostEntries {
  static const Kernel& Typed(const void* kernel) { return *static_cast<const Kernel*>(kernel); }

  static kernels::Cost Cost(const void* kernel) { return Typed(kernel).cost(); }

  static bool FastOn([[maybe_unused]] DeviceKind kind, [[maybe_unused]] const void* kernel) {
    if constexpr (requires { &Kernel::fast_on_cpu; }) {
      if (kind == DeviceKind::kCpu) return Typed(kernel).fast_on_cpu();
    }
    if constexpr (requires { &Kernel::fast_on_gpu; }) {
      if (kind == DeviceKind::kCuda) return Typed(kernel).fast_on_gpu();
    }
    return false;
  }

  static kernels::GpuBody GpuBody(const void* kernel) {
    if (!FastOn(DeviceKind::kCuda, kernel)) return kernels::GpuBody::kPortable;
    if constexpr (requires { &Kernel::gpu_body; }) return Typed(kernel).gpu_body();
    return kernels::GpuBody::kCuda;
  }

  // Inlining this would give RunOnCpu a stack frame to set up before every fast body.
  [[gnu::noinline]] static void RunPortable(kernels::HostLoops& loops, const void* kernel) {
    Typed(kernel).Portable(loops);
  }

  static void RunOnCpu(kernels::Cpu& cpu, const void* kernel) {
    if constexpr (requires { &Kernel::fast_on_cpu; }) {
      if (Typed(kernel).fast_on_cpu()) return Typed(kernel).RunOnCpu(cpu);
    }
    RunPortable(cpu, kernel);
  }
};

template <typename Kernel>
constinit const KernelType ListedInWeftKernelLibrary<Kernel>::kType = {
    .name = Kernel::kName,
    .cost = HostEntries<Kernel>::Cost,
    .fast_on = HostEntries<Kernel>::FastOn,
    .gpu_body = HostEntries<Kernel>::GpuBody,
    .run_portable = HostEntries<Kernel>::RunPortable,
    .run_on_cpu = HostEntries<Kernel>::RunOnCpu,
#ifdef WEFT_KERNELS_HAVE_CUDA
    .run_on_cuda = RunOnCuda<Kernel>,
#endif
};

}  // namespace weft::internal
