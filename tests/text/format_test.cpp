#include "text/format.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "fusewright/fusion.h"
#include "support/files.h"

namespace fusewright {
namespace {

using testing::StartsWith;
using testing::ThrowsMessage;

/// Also checks that formatting again changes nothing.
std::string format(const std::string& text) {
  std::string once = formatSource(text, "t.fuse");
  EXPECT_EQ(formatSource(once, "t.fuse"), once);
  return once;
}

std::string formatStatement(const std::string& statement) {
  const std::string head = "fusion f() {\n  ";
  const std::string tail = "\n  return y\n}\n";
  const std::string text = format(head + statement + tail);
  return text.substr(head.size(), text.size() - head.size() - tail.size());
}

TEST(Format, SpacesTheSignatureAndTheOutputs) {
  EXPECT_EQ(format("fusion  f [ n=8,m ]( x:f32 [ n,2*m ],e : f64=-1E-6 ){return a=x as view,(x)"
                   "into x,-x}"),
            "fusion f[n = 8, m](x: f32[n, 2 * m], e: f64 = -1E-6) {\n"
            "  return a = x as view, (x) into x, -x\n"
            "}\n");
}

TEST(Format, SpacesExpressions) {
  EXPECT_EQ(formatStatement("y=- a**- 2+~ b- -(c)*( d//2 )"),
            "y = -a ** -2 + ~b - -(c) * (d // 2)");
  EXPECT_EQ(formatStatement("y=a@b@-( c )"), "y = a @ b @ -(c)");
  EXPECT_EQ(formatStatement("v,m=var_mean (x,axes = [ -1 , ],keepdim = True)"),
            "v, m = var_mean(x, axes=[-1,], keepdim=True)");
  EXPECT_EQ(formatStatement("y=x [ ... ,1 : ,: : -1,None,n-1 :] . shape [0]"),
            "y = x[..., 1:, ::-1, None, n - 1:].shape[0]");
  EXPECT_EQ(formatStatement("require(n)in[1,m],'a  #b'"), "require (n) in [1, m], 'a  #b'");
}

TEST(Format, KeepsTheSpellingOfLiterals) {
  EXPECT_EQ(formatStatement("y = 0xFF + 1_000 + 1.50e+3 + .5 + 2J"),
            "y = 0xFF + 1_000 + 1.50e+3 + .5 + 2J");
  EXPECT_EQ(formatStatement("y = 1 .dtype"), "y = 1 .dtype");
}

TEST(Format, KeepsEveryCommentAndGroup) {
  const std::string messy = R"(

  # Head.


fusion f( # Inputs.
# The first.
x: f32[n], # Data.

      w: f32[n]
  # The end.
  )
{ # Body.

      a = x   # Why.


  # Next.
b = cat([
a, # One.
w,
])
return a, # First.
b
   # Last.

} # Done.
  # Foot.)";
  EXPECT_EQ(format(messy), R"(# Head.

fusion f(  # Inputs.
    # The first.
    x: f32[n],  # Data.

    w: f32[n]
    # The end.
) {  # Body.

  a = x  # Why.

  # Next.
  b = cat([
      a,  # One.
      w,
  ])
  return a,  # First.
      b
  # Last.
}  # Done.
# Foot.
)");
  EXPECT_EQ(printFusion(parseFusion(format(messy))), printFusion(parseFusion(messy)));
}

TEST(Format, DoesNotMoveABraceIntoAComment) {
  EXPECT_EQ(format("fusion f() # Why.\n{return 1}"), "fusion f()  # Why.\n{\n  return 1\n}\n");
}

TEST(Format, NormalizesLineEndsAndKeepsTheBytesOfComments) {
  EXPECT_EQ(format("\xEF\xBB\xBF# caf\xE9 \r\nfusion f() {\r\n\treturn 1\r\n}"),
            "# caf\xE9\nfusion f() {\n  return 1\n}\n");
}

TEST(Format, RefusesBadSyntax) {
  EXPECT_THAT([] { formatSource("fusion f() {\n  y = (1\n}", "t.fuse"); },
              ThrowsMessage<UserError>(StartsWith("t.fuse:3:1: expected ',' or ')'")));
}

TEST(Format, LeavesTheExamplesAsTheyAre) {
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(FUSEWRIGHT_SOURCE_DIR "/examples")) {
    if (file.path().extension() != ".fuse") continue;
    const std::string text = readFile(file.path());
    EXPECT_EQ(format(text), text);
  }
}

}  // namespace
}  // namespace fusewright
