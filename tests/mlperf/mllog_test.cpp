#include "mlperf/mllog.h"

#include <gmock/gmock.h>

#include <cmath>

#include "support/scratch.h"

namespace lockstep::mlperf {
namespace {

using ::testing::HasSubstr;

std::string line_with_value(const std::string& value) {
  return R"(:::MLLOG {"time_ms": 5, "key": "k", "value": )" + value + R"(, "metadata": {}})";
}

TEST(Mllog, EachRecordIsInTheFileAsSoonAsItIsWritten) {
  const testing::Scratch scratch;
  const Path file = scratch / "logs/result_0.txt";
  LogWriter writer(file);
  writer.write("run_start");
  EXPECT_THAT(read_file(file), HasSubstr(R"("event_type": "INTERVAL_START", "key": "run_start")"));
  const int line = __LINE__ + 1;
  writer.write("eval_accuracy", std::nan(""), {{"samples_count", 512}});
  writer.write("submission_org", "two\nlines");

  const Log log = read_log(file);
  ASSERT_EQ(log.records.size(), 3);
  EXPECT_TRUE(std::isnan(log.records[1].value.get<double>()));
  EXPECT_EQ(log.records[1].metadata["samples_count"], 512);
  EXPECT_EQ(log.records[1].metadata["lineno"], line);
  EXPECT_EQ(log.records[2].value, "two\nlines");
}

TEST(Mllog, RecordsAreFoundAmongOtherOutputAndKeepTheirLines) {
  const Log log = parse_log("loading\r\n 0: " + line_with_value("1") + "\r\n50%\r" +
                                line_with_value("[2, -Infinity, \"NaN\", 1e999, \"\xe9\"]") + "\n",
                            "log");
  ASSERT_EQ(log.records.size(), 2);
  EXPECT_EQ(log.records[0].line, 2);
  EXPECT_EQ(log.records[1].line, 3);
  EXPECT_EQ(to_python_json(log.records[1].value), R"([2, -Infinity, "NaN", Infinity, "\u00e9"])");
}

TEST(Mllog, ALineBeyondTheLimitsIsUnreadable) {
  for (const std::string& value : {std::string(100, '[') + std::string(100, ']'),
                                   '"' + std::string(1'000'000, 'a') + '"', std::string("nan")}) {
    const Log log = parse_log(line_with_value(value), "log");
    EXPECT_EQ(log.unreadable.size(), 1);
    EXPECT_TRUE(log.records.empty());
  }
}

}  // namespace
}  // namespace lockstep::mlperf
