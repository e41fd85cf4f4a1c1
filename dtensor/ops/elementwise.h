#pragma once

#include <optional>
#include <type_traits>

#include "weft/dtensor/dtensor.h"

namespace weft {

// A parameter that is a tensor or a number. It refers to the tensor, so do not store one. A number
// is no part of a plan's key: it may change on every call.
class Operand {
 public:
  Operand(const DTensor& tensor) : tensor_(&tensor) {}
  Operand(Scalar scalar) : scalar_(scalar) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : scalar_(number) {}

  bool is_tensor() const { return tensor_ != nullptr; }
  const DTensor& tensor() const { return *tensor_; }
  Scalar scalar() const { return scalar_; }

 private:
  const DTensor* tensor_ = nullptr;
  Scalar scalar_;
};

// At least one operand must be a tensor.
DTensor Add(const Operand& a, const Operand& b);
DTensor Sub(const Operand& a, const Operand& b);
DTensor Mul(const Operand& a, const Operand& b);
// True division: integers give f32.
DTensor Div(const Operand& a, const Operand& b);
// These are Python's // and %: the quotient is rounded down, and the remainder has the sign of `b`.
// Integers stay integers, and bools are refused. Dividing an integer by 0 is an error, which a GPU
// reports at its next synchronisation. The quotient's gradient is 0.
DTensor FloorDivide(const Operand& a, const Operand& b);
DTensor Remainder(const Operand& a, const Operand& b);
DTensor Pow(const Operand& base, const Operand& exponent);
// NaN wins. Equal operands share the gradient.
DTensor Maximum(const Operand& a, const Operand& b);
DTensor Minimum(const Operand& a, const Operand& b);

// These keep the dtype, which must not be bool.
DTensor Neg(const DTensor& x);
DTensor Abs(const DTensor& x);
DTensor Relu(const DTensor& x);
// These give the whole number below, and the nearest one, which for a half is the even one. Their
// gradient is 0.
DTensor Floor(const DTensor& x);
DTensor Round(const DTensor& x);

// Returns -1, 0 or 1 in the dtype of x, and 0 for NaN. A bool stays as it is.
DTensor Sign(const DTensor& x);

// Integers and bools give f32.
DTensor Exp(const DTensor& x);
DTensor Log(const DTensor& x);
DTensor Sqrt(const DTensor& x);
DTensor Rsqrt(const DTensor& x);
DTensor Tanh(const DTensor& x);
DTensor Sigmoid(const DTensor& x);
DTensor Sin(const DTensor& x);
DTensor Cos(const DTensor& x);
DTensor Silu(const DTensor& x);
enum class GeluForm : uint8_t { kExact, kTanh };
DTensor Gelu(const DTensor& x, GeluForm form = GeluForm::kExact);
// These are log(1 + x) and exp(x) - 1, and keep their digits for a tiny x.
DTensor Log1p(const DTensor& x);
DTensor Expm1(const DTensor& x);
// This is the error function.
DTensor Erf(const DTensor& x);
// Returns log(1 + exp(beta * x)) / beta, or x where beta * x exceeds `threshold`. It does not
// overflow, even if the threshold is infinite. `beta` must be finite and not 0.
DTensor Softplus(const DTensor& x, double beta = 1, double threshold = 20);

// These give bool.
DTensor Eq(const Operand& a, const Operand& b);
DTensor Ne(const Operand& a, const Operand& b);
DTensor Lt(const Operand& a, const Operand& b);
DTensor Le(const Operand& a, const Operand& b);
DTensor Gt(const Operand& a, const Operand& b);
DTensor Ge(const Operand& a, const Operand& b);
// NaN and the infinities are not finite, and every integer and bool is.
DTensor IsNan(const DTensor& x);
DTensor IsFinite(const DTensor& x);
// Any element but zero is true.
DTensor LogicalAnd(const DTensor& a, const DTensor& b);
DTensor LogicalOr(const DTensor& a, const DTensor& b);
DTensor LogicalXor(const DTensor& a, const DTensor& b);
DTensor LogicalNot(const DTensor& x);

// `a` where the bool `condition` holds, and `b` elsewhere.
DTensor Where(const DTensor& condition, const Operand& a, const Operand& b);
// Returns x with `value` wherever the bool `mask` holds; x and the mask broadcast together. The
// value is a number within the range of x's dtype, or a 0-d tensor, and is cast to that dtype.
DTensor MaskedFill(const DTensor& x, const DTensor& mask, const Operand& value);
// At least one bound is needed. Where min exceeds max the result is max.
DTensor Clamp(const DTensor& x, const std::optional<Operand>& min,
              const std::optional<Operand>& max = {});

// In place: every handle of the target sees the new value, and it keeps its spec. The operand must
// broadcast to its shape, and a float result cannot be stored in an integer or bool target.
void AddInPlace(DTensor& target, const Operand& other);
void SubInPlace(DTensor& target, const Operand& other);
void MulInPlace(DTensor& target, const Operand& other);
void DivInPlace(DTensor& target, const Operand& other);
void ClampInPlace(DTensor& target, const std::optional<Operand>& min,
                  const std::optional<Operand>& max = {});

inline DTensor operator+(const Operand& a, const Operand& b) { return Add(a, b); }
inline DTensor operator-(const Operand& a, const Operand& b) { return Sub(a, b); }
inline DTensor operator*(const Operand& a, const Operand& b) { return Mul(a, b); }
inline DTensor operator/(const Operand& a, const Operand& b) { return Div(a, b); }
inline DTensor operator-(const DTensor& x) { return Neg(x); }
inline DTensor operator<(const Operand& a, const Operand& b) { return Lt(a, b); }
inline DTensor operator<=(const Operand& a, const Operand& b) { return Le(a, b); }
inline DTensor operator>(const Operand& a, const Operand& b) { return Gt(a, b); }
inline DTensor operator>=(const Operand& a, const Operand& b) { return Ge(a, b); }

inline DTensor& operator+=(DTensor& target, const Operand& other) {
  AddInPlace(target, other);
  return target;
}
inline DTensor& operator-=(DTensor& target, const Operand& other) {
  SubInPlace(target, other);
  return target;
}
inline DTensor& operator*=(DTensor& target, const Operand& other) {
  MulInPlace(target, other);
  return target;
}
inline DTensor& operator/=(DTensor& target, const Operand& other) {
  DivInPlace(target, other);
  return target;
}

}  // namespace weft
