#include "weft/dtensor/ops/contraction.h"

#include <bit>

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shard_statistics.h"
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

// Its gradients are products too, so this one op serves matmul, linear and einsum both ways.
struct ContractOp {
  static constexpr int kNarrowInputs = 2;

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
    if (shards.input_count() == 2) return Multiply(shards, kNoBias);
    Multiply(shards, shards.in(2).Reshape({shards.in(2).elements()}).Contiguous());
  }

  void Multiply(const Shards& shards, const Tensor& bias) const {
    const Tensor &x = shards.in(0), &y = shards.in(1), &result = shards.out();
    Device& device = shards.device();
    if (x.ndim() == 2 && y.ndim() == 2 && result.ndim() == 2 && a[0] == out[0] && a[1] == b[0] &&
        b[1] == out[1]) {
      return device.Run(kernels::Matmul{x, y, bias, result});
    }
    const Term batch = out.Filter(a, true).Filter(b, true), inner = a.Filter(out, false);
    const Term rows = out.Filter(b, false), columns = out.Filter(a, false);
    const Term plain = batch + rows + columns;
    if (out != plain && out == batch + columns + rows) {
      return device.Run(kernels::Matmul{AsMatrices(y, b, batch, columns, inner),
                                        AsMatrices(x, a, batch, inner, rows),
                                        {},
                                        AsMatrices(result, out, batch, columns, rows)});
    }
    const Tensor ordered = Reordered(result, out, plain);
    const Tensor product =
        out == plain ? result : Tensor::Empty(shards.device(), ordered.shape(), result.dtype());
    device.Run(kernels::Matmul{AsMatrices(x, a, batch, rows, inner),
                               AsMatrices(y, b, batch, inner, columns), bias,
                               AsMatrices(product, plain, batch, rows, columns)});
    if (out != plain) device.Run(kernels::Copy{product, ordered});
  }

  Saves saves() const { return Saves::Input(0) | Saves::Input(1); }

  DTensors Grad(const GradCall& call) const {
    DTensors grads(call.input_count());
    if (call.wanted(0)) grads[0] = Apply(ContractOp{caller, out, b, a}, call.dy(), call.in(1));
    if (call.wanted(1)) grads[1] = Apply(ContractOp{caller, a, out, b}, call.in(0), call.dy());
    if (call.wanted(2)) grads[2] = SumTo(call.dy(), call.in_spec(2).shape());
    return grads;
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
