#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/dtensor/nn/module.h"

// Moves any module's parameters and buffers from and to safetensors files, on any mesh.
namespace weft {

// How a module's parameters and buffers appear in a file. In the patterns, which match whole names,
// '*' stands for any characters.
struct WeightOptions {
  // Turns a parameter's name into the file's. Each pair in turn replaces every occurrence of its
  // first text by its second: {"blocks.", "encoder.layer."}.
  std::vector<std::pair<std::string, std::string>> rename;
  // If this is set, it is given the result of `rename`, and returns the name in the file.
  std::function<std::string(const std::string& name)> name_in_file;

  // For loading: patterns for the file's tensors that no parameter needs to take.
  std::vector<std::string> ignored;
  // For loading: patterns for the parameters that the file may lack, such as a new head. One that
  // it lacks keeps its values, or gets its first ones.
  std::vector<std::string> optional;

  // Shapes in the file, by the parameter's name. Otherwise a Linear's weight is saved
  // as a matrix and its bias as a vector, and any other parameter in its own shape.
  std::map<std::string, Shape> shapes;
  // For saving: the dtype of the float parameters, if it is not their own.
  std::optional<DType> dtype;
};

// Fills the parameters and buffers of `module`, which must be bound and should be placed, from a
// safetensors file, a model's folder or a hub name. Each rank reads only its own boxes, and there
// is no traffic. Floats are converted.
//
// A tensor fits a parameter if one shape is the other with neighbouring dims merged, as [768,768]
// and [12,64,768] are. Missing, unused and misshapen tensors are all listed in one error, before
// anything changes.
//
// A tied weight is read under any one of its names. If the file has it under several, put the
// others in `ignored`, since nothing checks that they are equal.
void LoadWeights(nn::Module& module, const std::string& source, const WeightOptions& options = {});

// Writes the parameters and buffers of `module` to `path`, if that ends in .safetensors, and
// otherwise to model.safetensors in that folder. The file is replaced only once the new one is
// whole.
//
// Collective over the world, each of whose ranks must have bound the whole module. Rank 0 writes,
// and holds one whole tensor at a time. An error is thrown on all ranks.
void SaveWeights(nn::Module& module, const std::string& path, const WeightOptions& options = {});

}  // namespace weft
