#include "weft/models/weight_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/io/safetensors.h"
#include "weft/models/families/family.h"
#include "weft/models/weights/file_boxes.h"

namespace weft {
namespace {

using internal::FileNames;
using internal::SafetensorsEntry;
using internal::SafetensorsFolder;

constexpr const char* kHeadParameter = "head.out.weight";
constexpr const char* kHeadInFiles = "lm_head.weight";
constexpr const char* kTokensParameter = "embedding.tokens.weight";

// A name with its block's number taken out: "h.#.ln_1.bias" and "11".
struct NumberedName {
  explicit NumberedName(std::string_view name) : pattern(name) {
    for (size_t start = 1; start < name.size(); ++start) {
      if (name[start - 1] != '.' || !absl::ascii_isdigit(name[start])) continue;
      number = name.substr(start, name.find_first_not_of("0123456789", start) - start);
      pattern.replace(start, number.size(), "#");
      return;
    }
  }

  std::string pattern, number;
};

std::string NameInFiles(const FileNames& names, const std::string& parameter) {
  if (parameter == kHeadParameter) return kHeadInFiles;
  const NumberedName name(parameter);
  for (const auto& [ours, theirs] : names.paths) {
    if (name.pattern != ours && !name.pattern.starts_with(fmt::format("{}.", ours))) continue;
    return fmt::format("{}{}{}", names.prefix, absl::StrReplaceAll(theirs, {{"#", name.number}}),
                       name.pattern.substr(ours.size()));
  }
  return parameter;
}

std::string_view WithoutPrefix(const FileNames& names, std::string_view name) {
  return name.substr(name.starts_with(names.prefix) ? names.prefix.size() : 0);
}

const SafetensorsEntry* FindEntry(const SafetensorsFolder& files, const FileNames& names,
                                  const std::string& name) {
  const SafetensorsEntry* entry = files.Find(name);
  return entry != nullptr ? entry : files.Find(WithoutPrefix(names, name));
}

std::vector<double> ToDoubles(std::string_view bytes, DType dtype) {
  std::vector<double> values(bytes.size() / SizeOf(dtype));
  VisitDType(dtype, [&]<typename T>(T element) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, bytes.data() + i * sizeof(T), sizeof(T));
      values[i] = static_cast<double>(element);
    }
  });
  return values;
}

// Whether the files hold a head that is no copy of the embedding. Any one element may differ.
bool HasOwnHead(const SafetensorsFolder& files, const SafetensorsEntry& tokens) {
  const SafetensorsEntry* head = files.Find(kHeadInFiles);
  if (head == nullptr || head == &tokens) return false;
  if (head->shape != tokens.shape || !head->dtype || !IsFloat(*head->dtype) || !tokens.dtype ||
      !IsFloat(*tokens.dtype)) {
    return true;
  }
  constexpr int64_t kStep = internal::kWeightPieceBytes / sizeof(double);
  const Shape flat = {tokens.shape.product()};
  for (int64_t first = 0; first < flat[0]; first += kStep) {
    const Box piece = {{first}, {std::min(kStep, flat[0] - first)}};
    std::string a(piece.elements() * SizeOf(*head->dtype), '\0');
    std::string b(piece.elements() * SizeOf(*tokens.dtype), '\0');
    files.Read(head->name, flat, piece, a.data());
    files.Read(tokens.name, flat, piece, b.data());
    if (head->dtype == tokens.dtype && a == b) continue;
    if (ToDoubles(a, *head->dtype) != ToDoubles(b, *tokens.dtype)) return true;
  }
  return false;
}

// The entries that hold one parameter. If it is a stack, there is one for each expert.
struct Stored {
  std::vector<const SafetensorsEntry*> entries;
  bool stacked = false;
};

// The key is the parameter's name.
std::map<std::string, Stored> Match(nn::Module& model, const ModelConfig& config,
                                    const SafetensorsFolder& files) {
  const FileNames& names = internal::FamilyOf(config).names;
  std::map<std::string, Stored> stored;
  std::set<std::string> used = {kHeadInFiles};
  for (const FileTensor& tensor : ListFileTensors(model, config)) {
    const bool tied = config.tied_head && tensor.parameter == kTokensParameter;
    const SafetensorsEntry* entry = FindEntry(files, names, tensor.name);
    if (entry == nullptr && tied) entry = files.Find(kHeadInFiles);
    if (entry == nullptr) {
      Fail("{} has no tensor {}, which its config calls for{}", files.path(), tensor.name,
           tensor.expert ? "; weft reads a tensor for each expert, as transformers saves them "
                           "unless save_original_format is False"
                         : "");
    }
    const std::string& path = files.FileOf(entry->name).path();
    if (entry->shape != tensor.shape) {
      Fail("{}: {} has shape {}, but the config gives {}", path, entry->name, entry->shape,
           tensor.shape);
    }
    if (!entry->dtype || !IsFloat(*entry->dtype)) {
      Fail("{}: {} is {}, and weft reads weights of F32, F64, BF16 and F16", path, entry->name,
           entry->dtype_name);
    }
    if (tied && HasOwnHead(files, *entry)) {
      Fail(
          "{}: {} differs from {}, but the config ties them; build the model from "
          "ConfigForWeights, or set tie_word_embeddings to false",
          files.path(), kHeadInFiles, entry->name);
    }
    stored[tensor.parameter].entries.push_back(entry);
    stored[tensor.parameter].stacked = tensor.expert.has_value();
    used.insert(entry->name);
  }
  for (const std::string& name : files.names()) {
    if (!used.contains(name) &&
        std::ranges::count(names.ignored, NumberedName(WithoutPrefix(names, name)).pattern) == 0) {
      Fail("{}: the model that the config describes has no place for the tensor {:?}",
           files.FileOf(name).path(), name);
    }
  }
  return stored;
}

}  // namespace

ModelConfig ConfigForWeights(ModelConfig config, const std::string& folder) {
  if (!config.tied_head) return config;
  const SafetensorsFolder files(folder, config.weights_file);
  const FileNames& names = internal::FamilyOf(config).names;
  const SafetensorsEntry* tokens = FindEntry(files, names, NameInFiles(names, kTokensParameter));
  if (tokens == nullptr || !HasOwnHead(files, *tokens)) return config;
  config.tied_head = false;
  config.json =
      internal::Json::Parse(config.json, "config.json").Set("tie_word_embeddings", false).Dump(2) +
      "\n";
  return config;
}

std::vector<FileTensor> ListFileTensors(nn::Module& model, const ModelConfig& config) {
  const FileNames& names = internal::FamilyOf(config).names;
  const std::map<std::string, Shape> flat = internal::FlatShapes(model);
  std::vector<FileTensor> tensors;
  std::set<std::string> listed;
  for (const nn::Parameter* parameter : model.Parameters()) {
    const std::string& name = parameter->name();
    if (!listed.insert(name).second) continue;
    const std::string in_files = NameInFiles(names, name);
    const Shape& shape = parameter->shape();
    if (in_files.find('*') == std::string::npos) {
      tensors.push_back({name, in_files, flat.contains(name) ? flat.at(name) : shape});
      continue;
    }
    for (int64_t expert = 0; expert < shape[0]; ++expert) {
      tensors.push_back({name, absl::StrReplaceAll(in_files, {{"*", std::to_string(expert)}}),
                         shape.Without(0), expert});
    }
  }
  return tensors;
}

void CheckWeightFiles(nn::Module& model, const ModelConfig& config, const std::string& folder) {
  Match(model, config, SafetensorsFolder(folder, config.weights_file));
}

void LoadWeightFiles(nn::Module& model, const ModelConfig& config, const std::string& folder) {
  const SafetensorsFolder files(folder, config.weights_file);
  const std::map<std::string, Stored> matched = Match(model, config, files);
  for (nn::Parameter* parameter : model.Parameters()) {
    const Stored& stored = matched.at(parameter->name());
    const Shape& shape = parameter->shape();
    parameter->Fill([&](const Box& box, const Tensor& shard) {
      if (!stored.stacked) return ReadBox(files, *stored.entries[0], shape, box, shard);
      const Box part = {box.offset.Without(0), box.shape.Without(0)};
      for (int64_t i = 0; i < box.shape[0]; ++i) {
        ReadBox(files, *stored.entries[box.offset[0] + i], shape.Without(0), part,
                shard.Narrow(0, i, 1).Reshape(part.shape));
      }
    });
  }
}

}  // namespace weft
