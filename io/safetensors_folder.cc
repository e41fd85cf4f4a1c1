#include <algorithm>
#include <set>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/io/safetensors.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

// Sorted.
std::vector<std::string> FilesIn(const Json& index, std::string_view index_path) {
  std::set<std::string> files;
  for (const auto& [tensor, file] : index["weight_map"].members()) {
    CheckStaysInFolder(file.AsString(), index_path);
    files.insert(file.AsString());
  }
  return {files.begin(), files.end()};
}

}  // namespace

SafetensorsFolder::SafetensorsFolder(std::string folder, std::string_view file)
    : path_(std::move(folder)) {
  const auto path_of = [&](std::string_view name) { return fmt::format("{}/{}", path_, name); };
  if (file.empty()) {
    file = IsFile(path_of(kSingleFile)) ? kSingleFile : kIndexFile;
    if (!IsFile(path_of(file))) Fail("{} has neither {} nor {}", path_, kSingleFile, kIndexFile);
  }
  if (!IsIndex(file)) {
    for (const SafetensorsEntry& entry : files_.emplace_back(path_of(file)).entries()) {
      holders_.emplace(entry.name, 0);
    }
    return;
  }
  const std::string index_path = path_of(file);
  const Json index = Json::Load(index_path);
  const std::vector<std::string> names = FilesIn(index, index_path);
  for (const std::string& name : names) files_.emplace_back(path_of(name));
  for (const auto& [tensor, holder] : index["weight_map"].members()) {
    const size_t position = std::ranges::lower_bound(names, holder.AsString()) - names.begin();
    if (files_[position].Find(tensor) == nullptr) {
      holder.Refuse(fmt::format("names {}, which does not hold that tensor", holder.Describe()));
    }
    holders_.emplace(tensor, position);
  }
}

std::vector<std::string> SafetensorsFolder::FilesInIndex(const std::string& index_path) {
  return FilesIn(Json::Load(index_path), index_path);
}

std::vector<std::string> SafetensorsFolder::names() const {
  std::vector<std::string> names;
  names.reserve(holders_.size());
  for (const auto& [name, position] : holders_) names.push_back(name);
  return names;
}

const SafetensorsFile& SafetensorsFolder::FileOf(std::string_view name) const {
  const auto found = holders_.find(name);
  if (found == holders_.end()) Fail("the weights in {} have no tensor {}", path_, Quoted(name));
  return files_[found->second];
}

const SafetensorsEntry* SafetensorsFolder::Find(std::string_view name) const {
  return holders_.contains(name) ? FileOf(name).Find(name) : nullptr;
}

}  // namespace weft::internal
