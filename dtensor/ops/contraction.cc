#include "weft/dtensor/ops/contraction.h"

#include <bit>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/product.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/matmul.h"

namespace weft::internal {
namespace {

// One tensor's factors, packed so that they hash and compare as a word.
class Term {
 public:
  Term() = default;
  explicit Term(std::string_view factors) {
    if (factors.size() > kMaxDims) Fail("a product would have more than {} dims", kMaxDims);
    for (size_t i = 0; i < factors.size(); ++i)
      word_ |= static_cast<uint64_t>(factors[i]) << (8 * i);
  }

  int size() const { return (std::bit_width(word_) + 7) / 8; }
  char operator[](int i) const { return static_cast<char>(word_ >> (8 * i)); }
  void push_back(char factor) { word_ |= static_cast<uint64_t>(factor) << (8 * size()); }

  // Returns the position of the factor, or -1 if the term lacks it.
  int Find(char factor) const {
    int i = size() - 1;
    while (i >= 0 && (*this)[i] != factor) --i;
    return i;
  }
  // Returns either those of its factors that `other` has, or those that `other` lacks.
  Term Filter(Term other, bool present) const {
    Term result;
    for (int i = 0; i < size(); ++i) {
      if ((other.Find((*this)[i]) >= 0) == present) result.push_back((*this)[i]);
    }
    return result;
  }
  Term operator+(Term rest) const {
    Term result = *this;
    for (int i = 0; i < rest.size(); ++i) result.push_back(rest[i]);
    return result;
  }
  std::string str() const {
    std::string text;
    for (int i = 0; i < size(); ++i) text += (*this)[i];
    return text;
  }

  friend bool operator==(Term, Term) = default;
  template <typename H>
  friend H AbslHashValue(H state, Term term) {
    return H::combine(std::move(state), term.word_);
  }

 private:
  uint64_t word_ = 0;
};

Tensor Reordered(const Tensor& tensor, Term has, Term wanted) {
  if (has == wanted) return tensor;
  Dims order;
  for (int i = 0; i < wanted.size(); ++i) order.push_back(has.Find(wanted[i]));
  return tensor.Permute(order);
}

// Returns `tensor` as [batch, rows, columns], or as a matrix if there are no batch factors.
Tensor AsMatrices(const Tensor& tensor, Term has, Term batch, Term rows, Term columns) {
  const auto size = [&](Term group) {
    int64_t product = 1;
    for (int i = 0; i < group.size(); ++i) product *= tensor.size(has.Find(group[i]));
    return product;
  };
  Shape shape;
  if (batch.size() > 0) shape.push_back(size(batch));
  shape.push_back(size(rows));
  shape.push_back(size(columns));
  return Reordered(tensor, has, batch + rows + columns).Reshape(shape);
}

// Computes a product of shards whose factors are `a`, `b` and `out`.
struct LocalProduct {
  Term a, b, out;

  // With `adds`, the product is added to `result`, and there is no bias.
  void Run(Device& device, const Tensor& x, const Tensor& y, const Tensor& bias,
           const Tensor& result, bool adds) const {
    if (x.ndim() == 2 && y.ndim() == 2 && result.ndim() == 2 && a[0] == out[0] && a[1] == b[0] &&
        b[1] == out[1]) {
      return device.Run(kernels::Matmul{x, y, bias, result, adds});
    }
    const Term batch = out.Filter(a, true).Filter(b, true), inner = a.Filter(out, false);
    const Term rows = out.Filter(b, false), columns = out.Filter(a, false);
    const Term plain = batch + rows + columns;
    if (out != plain && out == batch + columns + rows) {
      return device.Run(kernels::Matmul{AsMatrices(y, b, batch, columns, inner),
                                        AsMatrices(x, a, batch, inner, rows),
                                        {},
                                        AsMatrices(result, out, batch, columns, rows),
                                        adds});
    }
    const Tensor ordered = Reordered(result, out, plain);
    const Tensor product =
        out == plain ? result : Tensor::Empty(device, ordered.shape(), result.dtype());
    device.Run(kernels::Matmul{
        AsMatrices(x, a, batch, rows, inner), AsMatrices(y, b, batch, inner, columns), bias,
        AsMatrices(product, plain, batch, rows, columns), adds && out == plain});
    if (out == plain) return;
    if (adds)
      return device.Run(kernels::Binary{kernels::BinaryFn::kAdd, ordered, product, ordered});
    device.Run(kernels::Copy{product, ordered});
  }
};

// Adds the product of its last two inputs to its first, which may be f32 where they are bf16.
struct AddProductOp {
  static constexpr std::string_view kName = "add_product";
  Term a, b, out;

  Rule MakeRule(Specs) const {
    Rule rule({out.str(), a.str(), b.str()}, {out.str()});
    return rule.Reduces(a.Filter(out, false).str()).Linear({1}).Linear({2}).Addend(0);
  }

  void Run(const Shards& s) const {
    if (!s.in_place()) s.device().Run(kernels::Copy{s.in(0), s.out()});
    LocalProduct{a, b, out}.Run(s.device(), s.in(1), s.in(2), {}, s.out(), /*adds=*/true);
  }
};

// Its gradients are products too, so this one op serves matmul, linear and einsum both ways.
struct ContractOp {
  static constexpr int kNarrowInputs = 2;
  static constexpr bool kCostly = true;

  ProductName caller;
  Term a, b, out;

  std::string_view name() const {
    constexpr std::string_view kNames[] = {"matmul", "linear", "einsum"};
    return kNames[static_cast<int>(caller)];
  }

  Rule MakeRule(Specs in) const {
    for (const Spec& spec : in) {
      if (spec.dtype() != in[0].dtype()) Fail("the dtypes differ");
      if (spec.dtype() == DType::kBool) Fail("bool cannot be multiplied");
    }
    const Term inner = a.Filter(out, false);
    for (int i = 0; i < inner.size(); ++i) {
      if (in[0].shape()[a.Find(inner[i])] != in[1].shape()[b.Find(inner[i])]) {
        Fail("inner sizes differ");
      }
    }
    std::vector<std::string> inputs = {a.str(), b.str()};
    if (in.size() == 3) inputs.push_back(out.Filter(a, false).str());
    Rule rule(std::move(inputs), {out.str()});
    rule.Reduces(inner.str()).Linear({0}).Linear({1});
    if (in.size() == 3) rule.Addend(2);
    return rule;
  }

  void Run(const Shards& shards) const {
    static const Tensor kNoBias;
    const auto multiply = [&](const Tensor& bias) {
      LocalProduct{a, b, out}.Run(shards.device(), shards.in(0), shards.in(1), bias, shards.out(),
                                  /*adds=*/false);
    };
    if (shards.input_count() == 2) return multiply(kNoBias);
    multiply(shards.in(2).Reshape({shards.in(2).elements()}).Contiguous());
  }

  DTensors Exact(Inputs in, Specs result) const {
    return {exact::Multiply(name(), {a.str(), b.str(), out.str()}, in, result[0])};
  }

  Saves saves() const { return Saves::Input(0) | Saves::Input(1); }

  DTensors Grad(const GradCall& call) const {
    DTensors grads(call.input_count());
    if (call.wanted(0))
      grads[0] = ContractOp{caller, out, b, a}.AsGradient(0, call.dy(), call.in(1));
    if (call.wanted(1))
      grads[1] = ContractOp{caller, a, out, b}.AsGradient(1, call.in(0), call.dy());
    if (call.wanted(2)) grads[2] = SumTo(call.dy(), call.in_spec(2).shape());
    return grads;
  }

  // Returns this product of x and y, unless it can be added to the sum of that input's gradients
  // with no traffic. An f16 product cannot, because its parts are summed in f32.
  DTensor AsGradient(int input, const DTensor& x, const DTensor& y) const {
    GradientSums* const sums = Context::Of(x).gradient_sums;
    DTensor* const sum = sums != nullptr && x.dtype() != DType::kF16 ? sums->Find(input) : nullptr;
    if (sum != nullptr && (sum->dtype() == x.dtype() || sum->dtype() == Widened(x.dtype())) &&
        TryApplyInPlace(AddProductOp{a, b, out}, *sum, x, y)) {
      return {};
    }
    return Apply(*this, x, y);
  }
};

}  // namespace

DTensor Contract(ProductName name, const ProductFactors& factors, const DTensor& a,
                 const DTensor& b, const DTensor& bias) {
  const ContractOp op = {name, Term(factors.a), Term(factors.b), Term(factors.out)};
  // With nothing to sum over, this is an element-wise product, which reduces a Partial first.
  if (name == ProductName::kEinsum && op.a.Filter(op.out, false).size() == 0) {
    return Apply(op, Settled(a), Settled(b));
  }
  return bias.defined() ? Apply(op, a, b, bias) : Apply(op, a, b);
}

}  // namespace weft::internal
