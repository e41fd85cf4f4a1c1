#include "weft/kernels/builtin/swiglu.h"

#include "weft/kernels/cpu/cpu.h"

namespace weft::kernels {

void SwiGlu::RunOnCpu(Cpu& cpu) const {
  cpu.workers.Split(out.elements(), 4, [&](int64_t begin, int64_t end, Scratch&) {
    Block activated, buffer;
    ForBlocks(begin, end, [&](int64_t at, int64_t n) {
      cpu.Loop(UnaryFn::kSilu)(cpu.Floats(gate).Read(at, n, buffer.values), activated.values, n);
      float* to = cpu.Floats(out).Target(at, buffer.values);
      cpu.Loop(BinaryFn::kMul)(activated.values, cpu.Floats(up).Read(at, n, buffer.values), to, n);
      cpu.Floats(out).Write(at, n, to);
    });
  });
}

void SwiGluGrad::RunOnCpu(Cpu& cpu) const {
  cpu.workers.Split(dy.elements(), 8, [&](int64_t begin, int64_t end, Scratch&) {
    Block gates, grads, term;
    ForBlocks(begin, end, [&](int64_t at, int64_t n) {
      const float* g = cpu.Floats(gate).Read(at, n, gates.values);
      const float* d = cpu.Floats(dy).Read(at, n, grads.values);
      cpu.Loop(BinaryFn::kMul)(d, cpu.Floats(up).Read(at, n, term.values), term.values, n);
      float* to = cpu.Floats(dgate).Target(at, term.values);
      cpu.Loop(BinaryFn::kSiluGrad)(g, term.values, to, n);
      cpu.Floats(dgate).Write(at, n, to);
      cpu.Loop(UnaryFn::kSilu)(g, term.values, n);
      to = cpu.Floats(dup).Target(at, term.values);
      cpu.Loop(BinaryFn::kMul)(term.values, d, to, n);
      cpu.Floats(dup).Write(at, n, to);
    });
  });
}

}  // namespace weft::kernels
