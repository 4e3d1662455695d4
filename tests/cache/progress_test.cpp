#include "cache/progress.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <pty.h>

namespace fusewright {
namespace {

using namespace std::chrono_literals;

class Terminal : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(openpty(&screen, &file, nullptr, nullptr, nullptr), 0); }
  void TearDown() override {
    close(screen);
    close(file);
  }

  static std::string readThrough(int from, std::string_view end) {
    std::string text;
    for (char next = 0; !text.ends_with(end) && read(from, &next, 1) == 1;) text += next;
    return text;
  }

  /// All that is left to read.
  static std::string rest(int from, int to) {
    dprintf(to, "$");
    return readThrough(from, "$");
  }

  int screen = -1;
  int file = -1;
};

TEST_F(Terminal, ProgressCountsAndThenErasesItsLine) {
  {
    Progress progress(3, file, 0ms);
    EXPECT_EQ(readThrough(screen, "done"), "\rfusewright: compiling kernels, 0 of 3 done");
    progress.advance();
    EXPECT_THAT(readThrough(screen, "1 of 3 done"), testing::Not(testing::HasSubstr("\n")));
  }
  EXPECT_THAT(rest(screen, file), testing::EndsWith("\r\033[K$"));
}

TEST_F(Terminal, AShortCompileShowsNothing) {
  Progress(3, file, 1h).advance();
  EXPECT_EQ(rest(screen, file), "$");
}

TEST_F(Terminal, APipeGetsNoProgress) {
  int ends[2] = {};
  ASSERT_EQ(pipe(ends), 0);
  {
    // By the terminal's second line, the pipe would have had its first.
    Progress shown(1, file, 0ms);
    const Progress hidden(1, ends[1], 0ms);
    readThrough(screen, "0 of 1");
    shown.advance();
    readThrough(screen, "1 of 1");
  }
  EXPECT_EQ(rest(ends[0], ends[1]), "$");
  close(ends[0]);
  close(ends[1]);
}

}  // namespace
}  // namespace fusewright
