#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "weft/dtensor/nn/embedding.h"
#include "weft/dtensor/nn/module.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/products.h"

// The usual layers. Their parameters are called "weight" and "bias", and start as PyTorch's do.
namespace weft::nn {

struct LinearOptions {
  bool bias = true;
  // Stores the weight as [in..., out...] rather than [out..., in...].
  bool inputs_first = false;
  // Of the weight; the bias then starts at 0. By default both are uniform within 1 / sqrt(inputs).
  std::optional<Init> init;
};

// [rows..., in...] to [rows..., out...]. Several dims on either side keep apart what a split must
// not cut, such as the heads of an attention and the elements of each.
class Linear : public Module {
 public:
  Linear(const Shape& in, const Shape& out, const LinearOptions& options = {});
  Linear(int64_t in, int64_t out, const LinearOptions& options = {})
      : Linear(Shape{in}, Shape{out}, options) {}

  const LinearLayout& layout() const { return layout_; }
  Parameter& weight() { return weight_; }
  Parameter* bias() { return bias_; }  // Null if it has none.

 protected:
  Tensors Forward(const Tensors& inputs) override;

 private:
  LinearLayout layout_;
  Parameter& weight_;
  Parameter* bias_ = nullptr;
};

// For the weight of each Linear in `root`, by its name, how many of its first dims count the rows
// when it is seen as a matrix.
std::map<std::string, int> MatrixRowDims(Module& root);

// Normalises the last dim. Given two inputs, it returns the norm of their sum, and the sum.
class LayerNorm : public Module {
 public:
  explicit LayerNorm(int64_t width, double epsilon = 1e-5);

 protected:
  Tensors Forward(const Tensors& inputs) override;

 private:
  double epsilon_;
  Parameter& weight_;
  Parameter& bias_;
};

// Normalises the last dim. Given two inputs, it returns the norm of their sum, and the sum.
class RmsNorm : public Module {
 public:
  explicit RmsNorm(int64_t width, double epsilon = 1e-6);

 protected:
  Tensors Forward(const Tensors& inputs) override;

 private:
  double epsilon_;
  Parameter& weight_;
};

// Does nothing outside training mode.
class Dropout : public Module {
 public:
  explicit Dropout(double rate);

 protected:
  Tensors Forward(const Tensors& inputs) override;

 private:
  double rate_;
};

// Any function of one tensor.
class Activation : public Module {
 public:
  explicit Activation(std::function<DTensor(const DTensor&)> function)
      : function_(std::move(function)) {}

 protected:
  Tensors Forward(const Tensors& inputs) override { return {function_(Only(inputs))}; }

 private:
  std::function<DTensor(const DTensor&)> function_;
};

class Relu : public Activation {
 public:
  Relu() : Activation(weft::Relu) {}
};

class Silu : public Activation {
 public:
  Silu() : Activation(weft::Silu) {}
};

class Tanh : public Activation {
 public:
  Tanh() : Activation(weft::Tanh) {}
};

class Gelu : public Activation {
 public:
  explicit Gelu(GeluForm form = GeluForm::kExact)
      : Activation([form](const DTensor& x) { return weft::Gelu(x, form); }) {}
};

}  // namespace weft::nn
