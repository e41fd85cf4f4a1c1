#include <array>

#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/combine.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/rotary.h"
#include "weft/kernels/builtin/special.h"
#include "weft/kernels/builtin/unary.h"
#include "weft/kernels/cpu/cpu.h"
#include "weft/kernels/cpu/strided_map.h"

namespace weft::kernels {
namespace {

// Whether a map needs no walk, no conversion and no threads, so that it is one call.
template <typename... Inputs>
bool IsOneCall(const Tensor& out, const Inputs&... inputs) {
  return out.dtype() == DType::kF32 && out.contiguous() && out.elements() <= Workers::kGrain &&
         ((inputs.contiguous() && inputs.elements() == out.elements()) && ...);
}

}  // namespace

void Fill::RunOnCpu(Cpu& cpu) const {
  const auto number = value.as<float>();
  if (IsOneCall(out)) return cpu.maps.fill(number, out.data<float>(), out.elements());
  Map(cpu.maps, cpu, [&](auto, float* to, int64_t n) { cpu.maps.fill(number, to, n); }, out);
}

void Unary::RunOnCpu(Cpu& cpu) const {
  const simd::UnaryLoop loop = cpu.Loop(fn);
  if (IsOneCall(out, x)) return loop(x.data<float>(), out.data<float>(), out.elements());
  Map(cpu.maps, cpu, [&](auto in, float* to, int64_t n) { loop(in[0], to, n); }, out, x);
}

void Special::RunOnCpu(Cpu& cpu) const {
  const auto apply = [&](std::array<const float*, 1> in, float* to, int64_t n) {
    switch (fn) {
      case SpecialFn::kLog1p:
        return cpu.maps.log1p(in[0], to, n);
      case SpecialFn::kExpm1:
        return cpu.maps.expm1(in[0], to, n);
      case SpecialFn::kFloor:
        return cpu.maps.floor(in[0], to, n);
      case SpecialFn::kRound:
        return cpu.maps.round(in[0], to, n);
      default:
        return cpu.maps.softplus(fn == SpecialFn::kSoftplusSlope, static_cast<float>(beta),
                                 static_cast<float>(threshold), in[0], to, n);
    }
  };
  Map(cpu.maps, cpu, apply, out, x);
}

void Binary::RunOnCpu(Cpu& cpu) const {
  const simd::BinaryLoop loop = cpu.Loop(fn);
  if (IsOneCall(out, a, b)) {
    return loop(a.data<float>(), b.data<float>(), out.data<float>(), out.elements());
  }
  Map(cpu.maps, cpu, [&](auto in, float* to, int64_t n) { loop(in[0], in[1], to, n); }, out, a, b);
}

void BinaryScalar::RunOnCpu(Cpu& cpu) const {
  if (fn == BinaryFn::kPow) return Binary{BinaryFn::kMul, x, x, out}.RunOnCpu(cpu);
  const simd::BinaryLoop loop = cpu.Loop(fn);
  Block repeated;
  const auto rounded = [&]<typename T>(T) { return static_cast<float>(scalar.as<T>()); };
  const float number = IsComparison(fn) ? VisitDType(x.dtype(), rounded) : scalar.as<float>();
  cpu.maps.fill(number, repeated.values, std::min(kBlock, out.elements()));
  const auto apply = [&](std::array<const float*, 1> in, float* to, int64_t n) {
    scalar_first ? loop(repeated.values, in[0], to, n) : loop(in[0], repeated.values, to, n);
  };
  if (IsOneCall(out, x) && out.elements() <= kBlock) {
    return apply({x.data<float>()}, out.data<float>(), out.elements());
  }
  Map(cpu.maps, cpu, apply, out, x);
}

void Combine::RunOnCpu(Cpu& cpu) const {
  if (parts.size() == 1) return cpu.Run(Copy{parts[0].Reshape(out.shape()), out});
  const simd::BinaryLoop loop = cpu.Loop(fn);
  const FloatArray result = cpu.Floats(out);
  cpu.workers.Split(out.elements(), std::ssize(parts), [&](int64_t begin, int64_t end, Scratch&) {
    Block total, buffer;
    ForBlocks(begin, end, [&](int64_t at, int64_t n) {
      const float* so_far = cpu.Floats(parts[0]).Read(at, n, total.values);
      for (size_t i = 1; i < parts.size(); ++i) {
        // `out` may be a part, so only the last step writes there.
        float* to = i + 1 == parts.size() ? result.Target(at, total.values) : total.values;
        loop(so_far, cpu.Floats(parts[i]).Read(at, n, buffer.values), to, n);
        so_far = to;
      }
      result.Write(at, n, so_far);
    });
  });
}

void Rotary::RunOnCpu(Cpu& cpu) const {
  if (x.elements() == 0) return;
  const int64_t* const given = positions.data<int64_t>();
  const int64_t length = x.size(1), dim = x.size(3), half = dim / 2, width = x.size(2) * dim;
  cpu.workers.Split(x.size(0) * length, width, [&](int64_t begin, int64_t end, Scratch& scratch) {
    const auto [cos, sin, buffer] = scratch.Arrays(half, half, width);
    for (int64_t row = begin; row < end; ++row) {
      const auto position =
          static_cast<float>(given != nullptr ? given[row] : first + row % length);
      cpu.rows.shift_scale(frequencies.data<float>(), 0, inverse ? -position : position, sin, half);
      cpu.Loop(UnaryFn::kCos)(sin, cos, half);
      cpu.Loop(UnaryFn::kSin)(sin, sin, half);
      const float* from = cpu.Floats(x).Read(row * width, width, buffer);
      float* to = cpu.Floats(out).Target(row * width, buffer);
      for (int64_t at = 0; at < width; at += dim)
        cpu.maps.rotate(from + at, cos, sin, to + at, half);
      cpu.Floats(out).Write(row * width, width, to);
    }
  });
}

}  // namespace weft::kernels
