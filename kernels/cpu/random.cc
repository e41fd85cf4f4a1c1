#include "weft/kernels/builtin/random.h"

#include "weft/kernels/cpu/cpu.h"
#include "weft/kernels/cpu/dropout_mask.h"

namespace weft::kernels {
namespace {

// Calls body(at, position, n) for blocks of a contiguous tensor whose positions in the random
// stream are neighbours. Every shard comes this way, however thin, so that all agree to the bit.
template <typename Body>
void ForPositions(HostLoops& loops, const Shape& shape, const RandomPlace& place,
                  const Body& body) {
  const Layout layout = MakeLayout(shape, place.strides);
  const int64_t step = layout.strides[0].of[1], width = step == 1 ? kBlock : 1;
  loops.ForEachRun(layout, [&](const Offsets& at, int64_t count) {
    for (int64_t i = 0; i < count; i += width) {
      body(at.of[0] + i, place.first + at.of[1] + i * step, std::min(width, count - i));
    }
  });
}

}  // namespace

void Random::RunOnCpu(Cpu& cpu) const {
  const bool normal = distribution == Distribution::kNormal;
  ForPositions(cpu, out.shape(), place, [&](int64_t at, int64_t position, int64_t n) {
    Block buffer;
    float* to = cpu.Floats(out).Target(at, buffer.values);
    (normal ? cpu.draws.normal : cpu.draws.uniform)(place.key, position, to, n);
    cpu.Floats(out).Write(at, n, to);
  });
}

void Dropout::RunOnCpu(Cpu& cpu) const {
  const DropoutMask mask(cpu.draws, p, place.key);
  ForPositions(cpu, out.shape(), place, [&](int64_t at, int64_t position, int64_t n) {
    Block buffer;
    float* to = cpu.Floats(out).Target(at, buffer.values);
    mask.Apply(position, cpu.Floats(x).Read(at, n, buffer.values), to, n);
    cpu.Floats(out).Write(at, n, to);
  });
}

}  // namespace weft::kernels
