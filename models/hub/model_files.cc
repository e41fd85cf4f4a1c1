#include "weft/models/hub/model_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/safetensors.h"
#include "weft/io/utf8.h"
#include "weft/models/hub/hub_model.h"

namespace weft {
namespace {

using internal::CheckStaysInFolder;
using internal::IsFile;
using internal::IsFolder;
using internal::SafetensorsFolder;

// "name" or "org/name", by the hub's rules.
bool IsHubName(std::string_view name) {
  const auto is_edge = [](unsigned char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const auto is_inner = [&](unsigned char c) { return is_edge(c) || c == '-' || c == '.'; };
  for (const std::string_view part : absl::StrSplit(name, absl::MaxSplits('/', 1))) {
    if (part.empty() || part.size() > 96 || !is_edge(part.front()) || !is_edge(part.back()) ||
        !std::ranges::all_of(part, is_inner)) {
      return false;
    }
  }
  return !absl::StrContains(name, "--") && !absl::StrContains(name, "..");
}

// A folder that lacks a model's files may be a checkpoint, which can be turned into a model.
void RefuseCheckpoint(const std::string& folder) {
  if (IsFile(folder + "/manifest.json")) {
    Fail("{0} is a checkpoint: make a model of it with `weft checkpoint merge {0} OUT`", folder);
  }
  std::error_code not_a_folder;
  for (const auto& entry : std::filesystem::directory_iterator(folder, not_a_folder)) {
    if (entry.path().extension() != ".distcp") continue;
    Fail(
        "{0} is a PyTorch distributed checkpoint (.distcp files), which weft cannot read; convert "
        "it with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch {0} model.pt`, "
        "load that into the transformers model, and call save_pretrained to get safetensors",
        folder);
  }
}

}  // namespace

ModelFiles::ModelFiles(std::string model) : name_(std::move(model)) { Locate(std::nullopt); }

ModelFiles::ModelFiles(std::string model, const HubOptions& options) : name_(std::move(model)) {
  Locate(options);
}

ModelFiles::ModelFiles(ModelFiles&&) noexcept = default;
ModelFiles& ModelFiles::operator=(ModelFiles&&) noexcept = default;
ModelFiles::~ModelFiles() = default;

void ModelFiles::Locate(const std::optional<HubOptions>& options) {
  if (IsFolder(name_)) return;
  if (IsFile(name_)) {
    Fail("the model {} is a file; give the folder that holds config.json and the weights", name_);
  }
  const size_t at = name_.find('@');
  const std::string name = name_.substr(0, at);
  if (!IsHubName(name)) {
    Fail(
        "model {} not found: there is no such folder, and it is not a hub name of the form "
        "org/name",
        internal::Quoted(name_));
  }
  const std::string revision = at == std::string::npos ? "main" : name_.substr(at + 1);
  CheckStaysInFolder(revision, fmt::format("the revision of {}", name));
  hub_ = std::make_unique<internal::HubModel>(name, revision,
                                              options ? *options : HubOptions::FromEnvironment());
}

std::optional<std::string> ModelFiles::Present(const std::string& file) {
  if (hub_) return hub_->Cached(file);
  const std::string path = name_ + (name_.ends_with('/') ? "" : "/") + file;
  return IsFile(path) ? std::optional(path) : std::nullopt;
}

std::optional<std::string> ModelFiles::Fetch(const std::string& file, bool required) {
  CheckStaysInFolder(file, name_);
  return hub_ ? hub_->Fetch(file, required) : Present(file);
}

std::string ModelFiles::Get(const std::string& file) {
  std::optional<std::string> path = Fetch(file, true);
  if (path) return *std::move(path);
  if (!IsFile(fmt::format("{}/{}", name_, SafetensorsFolder::kSingleFile))) RefuseCheckpoint(name_);
  Fail("the model {} has no {}", name_, file);
}

std::optional<std::string> ModelFiles::Find(const std::string& file) { return Fetch(file, false); }

std::optional<std::string> ModelFiles::FindText(const std::string& file) {
  const std::optional<std::string> path = Find(file);
  return path ? std::optional(internal::ReadText(*path, internal::kMaxJsonBytes)) : std::nullopt;
}

std::string ModelFiles::WeightsFolder(const std::string& file) {
  if (!file.empty()) {
    const std::string path = Get(file);
    if (SafetensorsFolder::IsIndex(file)) {
      for (const std::string& part : SafetensorsFolder::FilesInIndex(path)) Get(part);
    }
    return path.substr(0, path.size() - file.size() - 1);
  }
  const std::string single(SafetensorsFolder::kSingleFile);
  const std::string index(SafetensorsFolder::kIndexFile);
  // A cached index saves asking the hub for the single file.
  if (Present(single) || !Present(index)) {
    if (const std::optional<std::string> path = Fetch(single, true))
      return internal::ParentFolder(*path);
  }
  const std::optional<std::string> index_path = Fetch(index, true);
  if (!index_path) {
    RefuseCheckpoint(name_);
    Fail("the model {} has neither {} nor {}; weft reads only safetensors weights", name_, single,
         index);
  }
  return WeightsFolder(index);
}

}  // namespace weft
