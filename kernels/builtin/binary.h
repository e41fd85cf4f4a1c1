#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

// The argument that a scalar stands in for. Binary and BinaryScalar share their loops, which halves
// the code, so BinaryScalar passes its one tensor as both arguments.
enum class ScalarSide : uint8_t { kNeither, kFirst, kSecond };

template <BinaryFn kFn, typename T>
struct BinaryValue {
  ScalarSide side;
  Wide<T> scalar;
  WEFT_INLINE T operator()(T a, T b) const {
    return Round<T>(Evaluate<kFn>(side == ScalarSide::kFirst ? scalar : Widen(a),
                                  side == ScalarSide::kSecond ? scalar : Widen(b)));
  }
};

template <typename T>
struct ComparedValue {
  // An i32 may be compared with a scalar outside its range.
  using Value = std::conditional_t<kIsFloat<T>, Wide<T>, int64_t>;

  ComparedValue(BinaryFn fn, ScalarSide scalar_side, Scalar number)
      : side(scalar_side),
        scalar(kIsFloat<T> ? Widen(FromScalar<T>(number)) : FromScalar<Value>(number)),
        if_less(fn == BinaryFn::kLt || fn == BinaryFn::kLe || fn == BinaryFn::kNe),
        if_equal(fn == BinaryFn::kEq || fn == BinaryFn::kLe || fn == BinaryFn::kGe),
        if_greater(fn == BinaryFn::kGt || fn == BinaryFn::kGe || fn == BinaryFn::kNe),
        if_unordered(fn == BinaryFn::kNe) {}

  WEFT_INLINE bool operator()(T first, T second) const {
    const Value a = side == ScalarSide::kFirst ? scalar : Widen(first);
    const Value b = side == ScalarSide::kSecond ? scalar : Widen(second);
    return a < b ? if_less : a == b ? if_equal : a > b ? if_greater : if_unordered;
  }

  ScalarSide side;
  Value scalar;
  bool if_less, if_equal, if_greater, if_unordered;
};

template <typename Loops>
void LaunchBinary(Loops& loops, BinaryFn fn, DType dtype, const MapOperands& operands,
                  ScalarSide side, Scalar scalar) {
  VisitDType(dtype, [&]<typename T>(T) {
    if (IsComparison(fn)) {
      return LaunchMap<bool, T, T>(loops, operands, ComparedValue<T>(fn, side, scalar));
    }
    constexpr BinaryFn kLast = kIsFloat<T> ? BinaryFn::kSiluGrad : BinaryFn::kPow;
    const Wide<T> wide = FromScalar<Wide<T>>(scalar);
    const bool known = VisitEnum<BinaryFn::kAdd, kLast>(fn, [&](auto constant) {
      LaunchMap<T, T, T>(loops, operands, BinaryValue<decltype(constant)::value, T>{side, wide});
    });
    if (!known) FailDType(dtype);
  });
}

// Computes out = fn(a, b). All may have any strides, the inputs broadcast to `out`, and `out` may
// be an input.
struct Binary {
  static constexpr std::string_view kName = "binary";

  BinaryFn fn;
  const Tensor &a, &b, &out;

  Cost cost() const { return OnePassOver(a, b, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    LaunchBinary(loops, fn, a.dtype(), MapOperands(out, a, b), ScalarSide::kNeither, Scalar());
  }

  bool fast_on_cpu() const { return ComputesInF32(a.dtype()) && fn != BinaryFn::kPow; }
  void RunOnCpu(Cpu& cpu) const;
};

// Like Binary, but computes fn(x, scalar), or fn(scalar, x) if `scalar_first`. A comparison rounds
// the scalar to a 16-bit dtype first, and arithmetic does not.
struct BinaryScalar {
  static constexpr std::string_view kName = "binary_scalar";

  BinaryFn fn;
  const Tensor& x;
  Scalar scalar;
  bool scalar_first;
  const Tensor& out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    LaunchBinary(loops, fn, x.dtype(), MapOperands(out, x, x),
                 scalar_first ? ScalarSide::kFirst : ScalarSide::kSecond, scalar);
  }

  // The only power that has vector code is the square.
  bool fast_on_cpu() const {
    return ComputesInF32(x.dtype()) &&
           (fn != BinaryFn::kPow || (!scalar_first && scalar.as<double>() == 2));
  }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
