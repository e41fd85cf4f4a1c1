#include "weft/io/file.h"

#include <catch2/catch_test_macros.hpp>

#include "weft/io/utf8.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft::internal {
namespace {

using namespace std::string_literals;
using testing::ExpectError;
namespace fs = std::filesystem;

TEST_CASE("text reads the same however it was saved") {
  for (const std::string& saved :
       {"é\n😀\n"s, "\xEF\xBB\xBFé\r\n😀\r\n"s, "é\r😀\r"s,
        "\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\x00\xDE\n\0"s, "\xFE\xFF\0\xE9\0\n\xD8\x3D\xDE\x00\0\n"s}) {
    CHECK(DecodeText(saved, "a.txt") == "é\n😀\n");
  }
  CHECK(DecodeText("a\r\n\n\r\r\nb", "a.txt") == "a\n\n\n\nb");
  for (const char* empty : {"", "\xEF\xBB\xBF", "\xFF\xFE"})
    CHECK(DecodeText(empty, "a.txt").empty());
}

TEST_CASE("other encodings are named") {
  ExpectError([] { DecodeText("ok\ncaf\xE9!", "a.txt"); },
              {"a.txt is not UTF-8", "0xE9", "offset 6", "line 2"});
  ExpectError([] { DecodeText("\xFF\xFE\0\0"s, "a.txt"); }, {"UTF-32"});
  ExpectError([] { DecodeText("\xFF\xFE\x3D\xD8z\0"s, "a.txt"); }, {"surrogate at offset 2"});
  ExpectError([] { DecodeText("\xFF\xFEz", "a.txt"); }, {"cut off"});
  ExpectError([] { DecodeText("\x1F\x8B\x08", "a.txt"); }, {"a.txt is not UTF-8", "0x8B"});
}

TEST_CASE("each maximal subpart of bad UTF-8 becomes one replacement character") {
  // The answers are those of Python's bytes.decode(errors="replace").
  CHECK(ReplaceInvalidUtf8("x\xF1\x80\x80\xE1\x80\xC2y\x80z\x80\xBF") == "x���y�z��");
  CHECK(ReplaceInvalidUtf8("\xC0\xAF\xED\xA0\x80\xF4\x90") == "�������");
}

TEST_CASE("a file that cannot be read says why") {
  const fs::path folder = testing::ScratchFolder();
  WriteFile(folder / "a", "12345");
  CHECK(ReadFile(folder / "a", 5) == "12345");
  ExpectError([&] { ReadFile(folder / "a", 4); }, {"too large", "4 B"});
  ExpectError([] { ReadFile("/dev/zero", 1 << 20); }, {"too large"});
  ExpectError([&] { ReadFile(folder / "b", 5); }, {"/b", "No such file"});
  ExpectError([&] { ReadFile(folder, 5); }, {"is a folder"});
  ExpectError([&] { WriteFile(folder / "b/c", ""); }, {"cannot write", "b/c"});
  ExpectError([&] { MakeFolders(folder / "a/b"); }, {"cannot create"});
}

TEST_CASE("an abandoned write leaves the old file and nothing else") {
  const fs::path folder = testing::ScratchFolder();
  WriteFile(folder / "a", "old");
  {
    AtomicFile file(folder / "a");
    file.Append("new");
    CHECK(ReadFile(folder / "a", 9) == "old");
  }
  CHECK(ReadFile(folder / "a", 9) == "old");
  CHECK(std::distance(fs::directory_iterator(folder), {}) == 1);
}

TEST_CASE("a write goes through a link and keeps the file's permissions") {
  const fs::path folder = testing::ScratchFolder();
  WriteFile(folder / "a", "old");
  fs::permissions(folder / "a", fs::perms::owner_all);
  fs::create_symlink("a", folder / "link");
  WriteFile(folder / "link", "new");
  CHECK(ReadFile(folder / "a", 9) == "new");
  CHECK(fs::status(folder / "a").permissions() == fs::perms::owner_all);
}

TEST_CASE("a listed file name cannot leave its folder") {
  CheckStaysInFolder("part/a..b.safetensors", "index");
  for (const std::string& name : {""s, "/a"s, "../a"s, "a/../../b"s, "."s, "..\\a"s, "a\0b"s}) {
    ExpectError([&] { CheckStaysInFolder(name, "index"); }, {"index", "inside its folder"});
  }
}

TEST_CASE("a file's checksum is the standard CRC-32C") {
  const fs::path path = testing::ScratchFolder() / "a";
  WriteFile(path, "x123456789");
  CHECK(InputFile(path).Checksum(1, 9) == 0xE3069283);
}

}  // namespace
}  // namespace weft::internal
