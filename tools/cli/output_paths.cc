#include "weft/tools/cli/output_paths.h"

#include <algorithm>
#include <filesystem>
#include <string_view>

#include "weft/base/error.h"
#include "weft/io/file.h"

namespace weft::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelFileNames[] = {"added_tokens.json",
                                                "chat_template.jinja",
                                                "config.json",
                                                "generation_config.json",
                                                "manifest.json",
                                                "model.safetensors",
                                                "model.safetensors.index.json",
                                                "special_tokens_map.json",
                                                "tokenizer.json",
                                                "tokenizer_config.json"};

bool IsModelFileName(std::string_view name) {
  return std::ranges::count(kModelFileNames, name) > 0 ||
         (name.starts_with("shard-") && name.ends_with(".safetensors"));
}

// An absolute path without links, also to a file that does not exist yet.
fs::path Resolve(const fs::path& path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  fs::path resolved = fs::absolute(path, error);
  for (int links = 0; links < kMostLinks && fs::is_symlink(resolved, error); ++links) {
    resolved = resolved.parent_path() / fs::read_symlink(resolved, error);
  }
  if (fs::path real = fs::weakly_canonical(resolved, error); !error) resolved = std::move(real);
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

bool IsSameFile(const fs::path& a, const fs::path& b) {
  std::error_code missing;
  return fs::equivalent(a, b, missing) || Resolve(a) == Resolve(b);
}

bool LiesIn(const fs::path& path, const fs::path& folder) {
  return Resolve(path).string().starts_with((Resolve(folder) / "").string());
}

std::string StartOf(const std::string& path) { return internal::InputFile(path).ReadStart(128); }

bool IsFileOfFolder(const FlagPath& output, const fs::path& folder) {
  const std::string& path = output.path;
  const fs::path resolved = Resolve(path);
  if (IsModelFileName(resolved.filename().string()) && resolved.parent_path() == Resolve(folder)) {
    return true;
  }
  // The folder's files may be links, as in the hub's cache.
  std::error_code error;
  const auto is_same = [&](const fs::path& entry) { return fs::equivalent(entry, path, error); };
  const bool held =
      LiesIn(path, folder) || std::ranges::any_of(fs::directory_iterator(folder, error), is_same);
  return held && HoldsOtherData(output);
}

// A device or pipe is written in place, which replaces nothing.
bool WouldBeReplaced(const std::string& path) {
  std::error_code missing;
  return !path.empty() && !fs::is_other(path, missing);
}

}  // namespace

void CheckOutputPaths(const std::vector<FlagPath>& outputs, const std::vector<FlagPath>& inputs) {
  std::vector<FlagPath> others = inputs;
  for (const FlagPath& output : outputs) {
    const auto& [flag, path] = output;
    if (!WouldBeReplaced(path)) continue;
    for (const FlagPath& other : others) {
      if (other.path.empty()) continue;
      if (IsSameFile(path, other.path)) {
        Fail("{} {} and {} {} name the same file", flag, path, other.flag, other.path);
      }
      if (LiesIn(other.path, path)) {
        Fail("{} {} names the folder that holds {} {}", flag, path, other.flag, other.path);
      }
      if (!internal::IsFile(other.path) && IsFileOfFolder(output, other.path)) {
        Fail("{} {} names a file that belongs to {} {}", flag, path, other.flag, other.path);
      }
    }
    for (const auto& [stream, link] :
         {FlagPath{"standard output", "/dev/stdout"}, FlagPath{"standard error", "/dev/stderr"}}) {
      if (!path.starts_with("/dev/std") && internal::IsFile(path) && IsSameFile(path, link)) {
        Fail("{} {} names the file that {} goes to", flag, path, stream);
      }
    }
    others.push_back(output);
  }
}

bool HoldsOtherData(const FlagPath& output) {
  if (!internal::IsFile(output.path)) return false;
  if (output.flag == "--log") return !IsStepLog(output.path);
  const std::string start = StartOf(output.path);
  return !start.empty() && !start.starts_with(R"({"otherData":)") &&
         !start.starts_with("<!DOCTYPE html>") && start.find(R"("logits":)") == std::string::npos;
}

bool IsStepLog(const std::string& path) {
  constexpr std::string_view kFirstKey = R"({"step":)";
  const std::string start = StartOf(path);
  return kFirstKey.starts_with(start) || start.find(kFirstKey) != std::string::npos;
}

void AddModelPaths(const FlagPath& model, std::vector<FlagPath>& inputs) {
  inputs.push_back(model);
  if (!internal::IsFile(model.path)) return;
  for (const std::string_view name : kModelFileNames) {
    inputs.push_back({model.flag, fmt::format("{}/{}", internal::ParentFolder(model.path), name)});
  }
}

}  // namespace weft::cli
