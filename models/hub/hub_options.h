#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace weft {

// Where and how ModelFiles fetches a model.
struct HubOptions {
  // Reads the variables that Hugging Face's own clients read; docs/files.md lists them.
  static HubOptions FromEnvironment();

  std::string endpoint = "https://huggingface.co";
  std::string cache;  // The folder that holds models--ORG--NAME.
  std::string token;  // Sent to the endpoint and to `hub_origins` alone, and never printed.
  bool withhold_token = false;
  // The hub's own addresses, to which an endpoint may forward.
  std::vector<std::string> hub_origins = {"https://huggingface.co", "https://hf.co"};
  std::string certificate_file, certificate_folder;
  bool offline = false;   // Use the cache alone.
  bool progress = false;  // Draw a bar on stderr.
  // Gets what the user should know, such as a long wait. FromEnvironment's prints to stderr.
  std::function<void(const std::string&)> on_note = [](const std::string&) {};

  int attempts = 4;                            // In a row that bring no new bytes.
  int rate_limit_waits = 5;                    // In a row, each as long as the hub asks.
  std::chrono::milliseconds retry_delay{250};  // Doubles with each attempt.
  std::chrono::seconds answer_timeout{10};     // To connect, and to describe a file.
  std::chrono::seconds stall_timeout{30};      // Between the bytes of a download.
};

}  // namespace weft
