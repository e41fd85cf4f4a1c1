#pragma once

#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <functional>
#include <vector>

#include "weft/tests/support/devices.h"
#include "weft/weft.h"

namespace weft::testing {

using Numbers = std::vector<double>;
using MeshProgram = std::function<Numbers(World& world, const DeviceMesh& mesh)>;

inline void Append(Numbers& numbers, const DTensor& tensor) {
  const Numbers more = tensor.ToVector<double>();
  numbers.insert(numbers.end(), more.begin(), more.end());
}

// Returns what the last rank of the mesh computed.
inline Numbers RunOn(const char* mesh_text, const MeshProgram& program, bool exact = true,
                     int threads = 1) {
  const DeviceMesh mesh = DeviceMesh::Parse(mesh_text);
  Numbers result;
  const LaunchOptions options = {.ranks = mesh.size(),
                                 .device = TestDevice(),
                                 .threads = threads,
                                 .strict = true,
                                 .exact = exact};
  Launch(options, [&](World& world) {
    Numbers own = program(world, mesh);
    if (world.rank() == mesh.size() - 1) result = std::move(own);
  });
  return result;
}

inline bool SameBits(const Numbers& a, const Numbers& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(double)) == 0;
}

// The first mesh has one rank. It also runs with several threads.
inline void CheckSameBitsOn(const std::vector<const char*>& meshes, const MeshProgram& program) {
  const Numbers expected = RunOn(meshes[0], program, /*exact=*/true, /*threads=*/3);
  REQUIRE(!expected.empty());
  for (const char* mesh : meshes) {
    CAPTURE(mesh);
    CHECK(SameBits(RunOn(mesh, program), expected));
  }
}

}  // namespace weft::testing
