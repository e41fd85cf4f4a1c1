#include "weft/pipeline/schedule/csv.h"

#include <catch2/catch_test_macros.hpp>

#include "weft/tests/support/expect.h"

namespace weft {
namespace {

void ExpectRefused(std::string_view csv, std::initializer_list<std::string_view> parts) {
  INFO(csv);
  CHECK_NOTHROW(testing::ExpectError([&] { ParseScheduleCsv(csv); }, parts));
}

TEST_CASE("a table reads the same however it was saved") {
  constexpr std::string_view kClean = "0F0,(0F1;0B0)OVERLAP_F_B,0B1\n1F0,1B0,1F1,1I1,1W1\n";
  for (const std::string_view csv : std::initializer_list<std::string_view>{
           kClean,
           "\uFEFF0F0,(0F1;0B0)OVERLAP_F_B,0B1\r\n1F0,1B0,1F1,1I1,1W1\r\n",
           "0F0,(0F1;0B0)OVERLAP_F_B,0B1\r1F0,1B0,1F1,1I1,1W1",
           "sep=;\n0F0;\"(0F1;0B0)OVERLAP_F_B\";0B1;;\n1F0;1B0;1F1;1I1;1W1\n",
           "0F0\t(0F1;0B0)OVERLAP_F_B\t0B1\n\t1F0\t1B0\t1F1\t1I1\t1W1\n",
           "\n0f0, ,( 0f1 ; 0b0 )overlap_f_b , 0b1,,\n,,,\n\n\"1F0\",'1B0',1F1,1i1,1w1\n\n",
           "0F0,(0F1;0B0)OVERLAP_F_B,0B1,0REDUCE_GRAD\n1UNSHARD,1F0,1B0,1F1,1I1,1W1,1RESHARD\n",
       }) {
    INFO(csv);
    CHECK(FormatScheduleCsv(ParseScheduleCsv(csv)) == kClean);
  }
}

TEST_CASE("a cell that is no action is named with its place") {
  for (const char* cell : {"1F0x", "1F", "F0", "1X0", "-1F0", "1F-1", "1F0.0", "1 F0", "rank",
                           "1UNSHARD0", "1SEND_F", "1F0 1B0"}) {
    ExpectRefused(fmt::format("0F0\n\n,{}", cell), {"line 3, column 2", cell, "not an action"});
  }
  ExpectRefused("(0F0;0B0", {"not a pair"});
  ExpectRefused("(0F0)OVERLAP_F_B", {"not a pair"});
  ExpectRefused("(0F0;0I0;0W0)OVERLAP_F_B", {"not a pair"});
  ExpectRefused("(0F0;0UNSHARD)OVERLAP_F_B", {"pairs something other"});
  ExpectRefused("", {"no actions"});
  ExpectRefused({"0F0,\0,0B0", 9}, {"zero byte at offset 4"});
}

TEST_CASE("huge numbers are refused before anything is allocated") {
  ExpectRefused("0F99999999999999999999", {"limit"});
  ExpectRefused("1000000F1000000", {"limit"});
}

TEST_CASE("missing, repeated and misplaced passes are named") {
  ExpectRefused("0F0,0F0,0B0", {"0F0 twice"});
  ExpectRefused("0F0,0B0,0B0", {"0B0 twice"});
  ExpectRefused("0F0,0I0,0W0,0W0", {"0W0 twice"});
  ExpectRefused("0B0,0F0", {"0B0 with no earlier 0F0"});
  ExpectRefused("0F0,0W0,0I0", {"0W0 with no earlier 0I0"});
  ExpectRefused("0F0,0B0,0W0", {"0W0 after 0B0"});
  ExpectRefused("0F0,0I0,0B0", {"0B0 after 0I0"});
  ExpectRefused("0F0,0I0", {"never runs 0W0"});
  ExpectRefused("0F0,0F1,0B0", {"never runs 0B1 or 0I1"});
  ExpectRefused("0F0,0F1\n1F1", {"rank 1 never runs 1F0"});
  ExpectRefused("0F0\n2F0", {"stage 1"});
  ExpectRefused("0F0,1F0\n1F1,0F1", {"1F1", "stage 1 is on rank 0"});
  ExpectRefused("0F0\n1UNSHARD", {"rank 1 has no"});
}

TEST_CASE("a table that cannot finish names the actions that wait for each other") {
  ExpectRefused("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1",
                {"cannot finish", "0B0 on rank 0 waits for 1B0", "1F1 on rank 1 waits for 0F1"});
  ExpectRefused("1F0,0F0", {"1F0 on rank 0 waits for 0F0"});
}

TEST_CASE("hand-written transfers are checked") {
  constexpr std::string_view kSecond = "\n1RECV_F0,1F0,1B0,1SEND_B0";
  const auto with_first = [&](std::string_view row) { return fmt::format("{}{}", row, kSecond); };
  CHECK(ParseScheduleCsv(with_first("0F0,0SEND_F0,0RECV_B0,0B0")).stages() == 2);
  ExpectRefused(with_first("0F0,0RECV_B0,0B0"), {"never 0SEND_F0"});
  ExpectRefused(with_first("0F0,0SEND_F0,0B0,0RECV_B0"), {"0B0 with no earlier 0RECV_B0"});
  ExpectRefused(with_first("0SEND_F0,0F0,0RECV_B0,0B0"), {"0SEND_F0 before"});
  ExpectRefused(with_first("0F0,0SEND_F0,0SEND_F0,0RECV_B0,0B0"), {"0SEND_F0 twice"});
  ExpectRefused(with_first("0F0,0RECV_B0,0SEND_F0,0B0"), {"cannot finish", "0RECV_B0"});
  ExpectRefused(with_first("0RECV_F0,0F0,0B0"), {"0RECV_F0", "no stage at its other end"});
  ExpectRefused(with_first("0F0,0SEND_F7,0B0"), {"0SEND_F7", "no pass computes"});
  ExpectRefused(with_first("0F0,1SEND_B0,0B0"), {"1SEND_B0", "does not run stage 1"});
  ExpectRefused("0F0,0SEND_F0,1RECV_F0,1F0", {"0SEND_F0", "need no transfer"});
}

TEST_CASE("two ranks that both send first are refused") {
  ExpectRefused(
      "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
      "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1",
      {"cannot finish", "0SEND_F1", "1SEND_B0"});
}

}  // namespace
}  // namespace weft
