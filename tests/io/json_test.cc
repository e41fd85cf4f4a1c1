#include "weft/io/json.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "weft/tests/support/expect.h"

namespace weft::internal {
namespace {

using testing::ExpectError;

Json Parse(std::string text) { return Json::Parse(std::move(text), "c.json"); }

TEST_CASE("JSON is built and written in insertion order") {
  Json json = Json::Object().Set("z", 1).Set("shape", Shape{2, 3}).Set("ok", true);
  json.Set("list", Json::Array().Push(0.5).Push(2.0).Push(NAN).Push("a\"\\\n\x01\xFF"));
  const Json before = json;
  json.Set("z", std::vector<std::string>{"x"});
  CHECK(fmt::format("{}", before) ==
        R"({"z": 1, "shape": [2, 3], "ok": true, "list": [0.5, 2.0, null, "a\"\\\n\u0001�"]})");
  CHECK(json["z"].Dump(2) == "[\n  \"x\"\n]");
  CHECK(Parse(R"({"a": 1, "b": [2.0]})") == Parse(R"({"b": [2], "a": 1})"));
  CHECK(Parse(R"({"a": 1})") != Parse(R"({"a": 2})"));
}

TEST_CASE("JSON getters convert, and fall back on absent or null members") {
  const Json json = Parse("\xEF\xBB\xBF{\"n\": 12.0,\r\n\"none\": null, \"ids\": [1, 2]}");
  CHECK(json.Get<int>("n") == 12);
  CHECK(json.Get<double>("none", 1e-5) == 1e-5);
  CHECK(json.Get<std::string>("absent", "gelu") == "gelu");
  CHECK(json.Get<std::vector<int>>("ids") == std::vector{1, 2});
  CHECK(json["ids"][0].AsInt() == 1);
}

TEST_CASE("a wrong JSON value is named by file and key path") {
  const Json json = Parse(R"({"a": {"b": [1, {"c": "x"}], "big": 3000000000, "half": 0.5}})");
  ExpectError([&] { json["a"]["b"][1].Get<double>("c"); },
              {"c.json: a.b[1].c must be a number, not \"x\""});
  ExpectError([&] { json["a"].Get<int>("big"); }, {"a.big must be at most 2147483647"});
  ExpectError([&] { json["a"].Get<int>("half"); }, {"a.half must be an integer, not 0.5"});
  ExpectError([&] { json["a"]["d"]; }, {"c.json: a lacks the key \"d\""});
  ExpectError([&] { json.items(); }, {"c.json must be a list, not an object"});
  ExpectError([] { Parse("1e30").AsInt(); }, {"too large"});
}

TEST_CASE("malformed JSON is refused with its line and column") {
  ExpectError([] { Parse("{\n \"a\": 1,\n}"); }, {"c.json: line 3, column 1", "unexpected '}'"});
  ExpectError([] { Parse("{\"a\": 1,\n \"a\": 2}"); }, {"line 2", "\"a\" appears twice"});
  ExpectError([] { Parse("{\"a\": [1"); }, {"cut off"});
  ExpectError([] { Parse("{ // why\n}"); }, {"no comments"});
  for (const char* text : {"[1NaN]", "[NaN1]", "[-NaN]", "[nan]", "{NaN: 1}", "[NaN NaN]"}) {
    ExpectError([&] { Parse(text); }, {"line 1", "not valid JSON"});
  }
  ExpectError([] { Parse("[1e999]"); }, {"too large"});
  ExpectError([] { Parse(std::string("{}\0x", 4)); }, {"NUL"});
  ExpectError([] { Parse(std::string("{\0}\0", 4)); }, {"UTF-16 with no byte order mark"});
  ExpectError([] { Parse(" \n"); }, {"empty"});
  CHECK(Parse(std::string(64, '[') + std::string(64, ']')).is_array());
  ExpectError([] { Parse(std::string(100000, '[')); }, {"column 65", "64 levels"});
}

TEST_CASE("NaN and Infinity are read and written back, and refused by key where they are used") {
  const std::string text = R"({"a": [0.5, NaN, 1.5, -Infinity], "\" NaN ": "NaN", "b": Infinity})";
  const Json json = Parse(text);
  CHECK(json.Dump() == text);
  CHECK(json["a"][2].AsDouble() == 1.5);
  CHECK(Parse("NaN") == json["a"][1]);
  ExpectError([&] { json.Get<double>("b"); }, {"c.json: b must be a number, not Infinity"});
  ExpectError([&] { json["a"][1].AsInt(); }, {"a[1] must be an integer, not NaN"});
}

TEST_CASE("a JSON number gives back its bits, and a string its characters") {
  for (const double value : {0.1, 1.0 / 3, 5e-324, 1.7976931348623157e308, 1e19, 0x1p53 + 2}) {
    CHECK(Parse(Json(value).Dump()).AsDouble() == value);
  }
  CHECK(Parse(Json(INT64_MAX).Dump()).AsInt() == INT64_MAX);
  const std::string text = "10000000000000000000,\n\b";
  CHECK(Parse(Json::Array().Push(text).Dump())[0].AsString() == text);
}

TEST_CASE("changing a JSON value leaves the one that it came from alone") {
  Json json = Parse(R"({"a": [1]})");
  const Json longer = json["a"].Push(2);
  json.Set("self", json);
  CHECK(longer.Dump() == "[1, 2]");
  CHECK(json.Dump() == R"({"a": [1], "self": {"a": [1]}})");
}

TEST_CASE("every key of a large JSON object is found") {
  constexpr int kKeys = 200'000;
  Json built = Json::Object();
  for (int i = 0; i < kKeys; ++i) built.Set(std::to_string(i), i);
  const Json parsed = Parse(built.Dump());
  CHECK(parsed.size() == kKeys);
  CHECK(parsed.Get<int>("123456") == 123456);
  CHECK(parsed == built);
}

}  // namespace
}  // namespace weft::internal
