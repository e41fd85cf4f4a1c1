#include "weft/models/weights/weights.h"

#include <absl/strings/str_replace.h>
#include <fnmatch.h>

#include <algorithm>
#include <exception>
#include <filesystem>
#include <set>

#include "weft/base/error.h"
#include "weft/dtensor/checkpoint/coordination.h"
#include "weft/dtensor/checkpoint/narrowing.h"
#include "weft/dtensor/context.h"
#include "weft/models/hub/model_files.h"
#include "weft/models/weights/file_boxes.h"

namespace weft {
namespace {

using internal::SafetensorsEntry;
using internal::SafetensorsFolder;
using internal::SafetensorsWriter;

constexpr std::string_view kSuffix = ".safetensors";

std::string NameInFile(const WeightOptions& options, std::string name) {
  for (const auto& [ours, theirs] : options.rename) absl::StrReplaceAll({{ours, theirs}}, &name);
  return options.name_in_file ? options.name_in_file(name) : name;
}

bool MatchesAny(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

// Whether one shape is the other with neighbouring dims merged.
bool IsRegrouping(const Shape& a, const Shape& b) {
  const auto boundaries = [](const Shape& shape) {
    std::set<int64_t> products;
    for (int dim = 0; dim <= shape.size(); ++dim) products.insert(shape.Slice(0, dim).product());
    return products;
  };
  const std::set<int64_t> first = boundaries(a), second = boundaries(b);
  return a.product() == b.product() &&
         (std::ranges::includes(first, second) || std::ranges::includes(second, first));
}

SafetensorsFolder OpenWeights(const std::string& source) {
  if (internal::IsFile(source)) {
    return SafetensorsFolder(internal::ParentFolder(source),
                             std::filesystem::path(source).filename().string());
  }
  if (source.ends_with(kSuffix) && !internal::IsFolder(source)) Fail("there is no file {}", source);
  return SafetensorsFolder(ModelFiles(source).WeightsFolder());
}

// Each kind is a heading and one line for each tensor.
std::string ListMismatches(std::string_view heading, const std::vector<std::string>& lines) {
  constexpr size_t kShown = 50;
  if (lines.empty()) return "";
  std::string text = fmt::format("\n{} ({}):", heading, lines.size());
  for (size_t i = 0; i < std::min(lines.size(), kShown); ++i) text += "\n  " + lines[i];
  return lines.size() > kShown ? fmt::format("{}\n  and {} more", text, lines.size() - kShown)
                               : text;
}

// Finds each parameter's tensor under its own name or, if it is tied, under that of another use.
std::map<std::string, const SafetensorsEntry*> FindEntries(nn::Module& root,
                                                           const SafetensorsFolder& files,
                                                           const WeightOptions& options) {
  std::map<std::string, const SafetensorsEntry*> found;
  for (nn::Module* module : root.Modules()) {
    for (const std::string& member : module->OwnParameterNames()) {
      const std::string& own = module->FindOwnParameter(member)->name();
      const std::string use = module->path().empty() ? member : module->path() + "." + member;
      const SafetensorsEntry*& entry = found[own];
      if (entry == nullptr) entry = files.Find(NameInFile(options, own));
      if (entry == nullptr) entry = files.Find(NameInFile(options, use));
    }
  }
  return found;
}

// The shapes that SaveWeights writes, where they are not the parameters' own.
std::map<std::string, Shape> ShapesInFile(nn::Module& module, const WeightOptions& options) {
  const std::vector<nn::Parameter*> parameters = module.ParametersAndBuffers();
  for (const auto& [name, shape] : options.shapes) {
    if (std::ranges::count(parameters, name, &nn::Parameter::name) > 0) continue;
    Fail("a shape is given for {:?}, but the module has no such parameter", name);
  }
  std::map<std::string, Shape> shapes = options.shapes;
  shapes.merge(internal::FlatShapes(module));
  return shapes;
}

// Regrouping alone might take a Linear's transposed matrix, such as [24,6] for [6,4,6].
bool Fits(const SafetensorsEntry& entry, const nn::Parameter& parameter,
          const std::map<std::string, Shape>& shapes) {
  const auto saved = shapes.find(parameter.name());
  if (saved != shapes.end() && saved->second.size() == 2 && entry.shape.size() == 2 &&
      saved->second != entry.shape && parameter.shape() != entry.shape) {
    return false;
  }
  return entry.dtype && IsRegrouping(entry.shape, parameter.shape()) &&
         (IsFloat(*entry.dtype) ? IsFloat(parameter.dtype()) : entry.dtype == parameter.dtype());
}

// Returns each parameter's tensor, which is null for an optional one that the files lack.
std::vector<const SafetensorsEntry*> MatchWeights(nn::Module& module,
                                                  const SafetensorsFolder& files,
                                                  const WeightOptions& options,
                                                  const std::string& source) {
  const auto found = FindEntries(module, files, options);
  const std::map<std::string, Shape> shapes = ShapesInFile(module, options);
  std::vector<const SafetensorsEntry*> entries;
  std::vector<std::string> missing, unused, misshapen;
  std::set<std::string> seen, used;
  for (const nn::Parameter* parameter : module.ParametersAndBuffers()) {
    const std::string& own = parameter->name();
    const SafetensorsEntry* entry = entries.emplace_back(found.at(own));
    const std::string name = entry != nullptr ? entry->name : NameInFile(options, own);
    if (!seen.insert(own).second) continue;
    used.insert(name);
    const std::string wanted = fmt::format("{}{}", parameter->dtype(), parameter->shape());
    if (entry == nullptr) {
      if (MatchesAny(options.optional, own)) continue;
      missing.push_back(fmt::format("{} for {}, {}", name, own, wanted));
    } else if (!Fits(*entry, *parameter, shapes)) {
      misshapen.push_back(fmt::format("{} is {}{}, but {} is {}", name, entry->dtype_name,
                                      entry->shape, own, wanted));
    }
  }
  for (const std::string& name : files.names()) {
    if (used.contains(name) || MatchesAny(options.ignored, name)) continue;
    unused.push_back(fmt::format("{:?}, {}", name, files.Find(name)->shape));
  }
  const std::string list = ListMismatches("missing from the files", missing) +
                           ListMismatches("unused by the module", unused) +
                           ListMismatches("of another shape or kind", misshapen);
  if (!list.empty()) Fail("the weights of {} do not fit the module{}", source, list);
  return entries;
}

// What SaveWeights writes: each parameter once, with its name, dtype and shape in the file.
struct ExportedWeights {
  ExportedWeights(nn::Module& module, const WeightOptions& options) {
    const std::map<std::string, Shape> shapes = ShapesInFile(module, options);
    std::map<std::string, std::string> owners;
    for (const nn::Parameter* parameter : module.ParametersAndBuffers()) {
      const std::string &own = parameter->name(), name = NameInFile(options, own);
      if (parameter->spec().mesh().Contains(parameter->value().world().rank()) &&
          !parameter->filled()) {
        Fail("cannot save {}, which has no values yet", own);
      }
      const auto [owner, is_new] = owners.try_emplace(name, own);
      if (owner->second != own) Fail("{} and {} are both saved as {}", owner->second, own, name);
      if (!is_new) continue;
      const Shape shape = shapes.contains(own) ? shapes.at(own) : parameter->shape();
      if (!IsRegrouping(shape, parameter->shape())) {
        Fail("cannot save {}, which is {}, as {}", own, parameter->shape(), shape);
      }
      const bool cast = options.dtype && !parameter->is_buffer();
      values.push_back(parameter->value().Detach());
      tensors.push_back({name, cast ? *options.dtype : parameter->dtype(), shape});
    }
  }

  std::vector<DTensor> values;
  std::vector<SafetensorsWriter::Declaration> tensors;
};

void AppendWeight(SafetensorsWriter& writer, const SafetensorsWriter::Declaration& tensor,
                  const DTensor& whole) {
  const Tensor host = whole.local().To(whole.world().device(DeviceKind::kCpu)).Contiguous();
  internal::CheckNarrowing(tensor.name, host.data(), host.elements(), host.dtype(), tensor.dtype);
  const Tensor stored = host.Cast(tensor.dtype);
  writer.Append(tensor.name, stored.data(), stored.bytes());
}

}  // namespace

void LoadWeights(nn::Module& module, const std::string& source, const WeightOptions& options) {
  const std::vector<nn::Parameter*> parameters = module.ParametersAndBuffers();
  for (const nn::Parameter* parameter : parameters) parameter->value();  // It throws unless bound.
  const SafetensorsFolder files = OpenWeights(source);
  const std::vector<const SafetensorsEntry*> entries = MatchWeights(module, files, options, source);
  // If there are values to lose, a tensor that may overflow its parameter is tried first.
  const bool has_values = std::ranges::any_of(parameters, &nn::Parameter::filled);
  for (size_t i = 0; has_values && i < parameters.size(); ++i) {
    const DTensor& value = parameters[i]->value();
    if (entries[i] == nullptr || !value.mesh().Contains(value.world().rank()) ||
        !internal::CanOverflow(entries[i]->dtype.value_or(value.dtype()), value.dtype())) {
      continue;
    }
    const DTensor trial = internal::Context::Of(value).Empty(value.spec());
    ReadBox(files, *entries[i], value.shape(), trial.box(), trial.local());
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    nn::Parameter& parameter = *parameters[i];
    if (entries[i] != nullptr) {
      parameter.Fill([&](const Box& box, const Tensor& shard) {
        ReadBox(files, *entries[i], parameter.shape(), box, shard);
      });
    } else if (!parameter.filled()) {
      parameter.Initialize();
    }
  }
}

void SaveWeights(nn::Module& module, const std::string& path, const WeightOptions& options) {
  const std::vector<nn::Parameter*> parameters = module.ParametersAndBuffers();
  if (parameters.empty()) Fail("cannot save a module that has no parameters to {}", path);
  if (path.empty()) Fail("cannot save weights to an empty path");
  if (options.dtype && !IsFloat(*options.dtype)) {
    Fail("weights are saved in a float dtype, not {}", *options.dtype);
  }
  World& world = parameters[0]->value().world();
  if (internal::Context::Of(world).is_dry_run()) return;
  const std::string file =
      path.ends_with(kSuffix) ? path : fmt::format("{}/{}", path, SafetensorsFolder::kSingleFile);
  std::optional<ExportedWeights> weights;
  std::optional<SafetensorsWriter> writer;
  internal::Coordinate(world, [&] {
    weights.emplace(module, options);
    if (world.rank() == 0) {
      internal::MakeFolders(internal::ParentFolder(file));
      writer.emplace(file, weights->tensors);
    }
    return internal::Json();
  });
  if (!weights) return;
  // After a failed write, rank 0 still takes its part in each move, so that all ranks hear of it.
  std::exception_ptr failure;
  for (size_t i = 0; i < weights->values.size(); ++i) {
    const DTensor whole = weights->values[i].Redistribute(DeviceMesh({}, {0}), {});
    try {
      if (writer && !failure) AppendWeight(*writer, weights->tensors[i], whole);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  internal::Coordinate(world, [&] {
    if (failure) std::rethrow_exception(failure);
    if (writer) writer->Commit();
    return internal::Json();
  });
}

}  // namespace weft
