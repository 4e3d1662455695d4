#include "support/npy_header.h"

#include <optional>

#include "llvm/Support/Endian.h"
#include "llvm/Support/MathExtras.h"
#include "support/error.h"
#include "support/tensor_bytes.h"

namespace fusewright {
namespace {

namespace endian = llvm::support::endian;

/// The most that version 1 can hold. Only structured dtypes need more.
constexpr uint32_t max_npy_header_bytes = 65535;

/// Reads text such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class DictParser {
 public:
  explicit DictParser(llvm::StringRef text) : text_(text), rest_(text) {}

  NpyHeader parse() {
    std::optional<std::string> descr;
    std::optional<bool> fortran_order;
    std::optional<std::vector<int64_t>> shape;
    expect("{");
    while (!accept("}")) {
      const std::string key = parseString();
      expect(":");
      if (key == "descr") {
        descr = parseDescr();
      } else if (key == "fortran_order") {
        fortran_order = parseBool();
      } else if (key == "shape") {
        shape = parseShape();
      } else {
        fail("no other key than 'descr', 'fortran_order' and 'shape'");
      }
      expectCommaOr("}");
    }
    if (!descr || !fortran_order || !shape) fail("the keys 'descr', 'fortran_order' and 'shape'");
    return {*descr, *fortran_order, *shape};
  }

 private:
  [[noreturn]] void fail(std::string_view expected) const {
    throwUserError("the header is malformed: expected {} in {}", expected, excerpt(text_.trim()));
  }

  bool accept(llvm::StringRef token) {
    rest_ = rest_.ltrim();
    return rest_.consume_front(token);
  }

  void expect(llvm::StringRef token) {
    if (!accept(token)) fail("'" + token.str() + "'");
  }

  /// Reads the comma after an item. If the closing bracket comes instead, it is left unread.
  void expectCommaOr(llvm::StringRef bracket) {
    if (!accept(",") && !rest_.starts_with(bracket)) fail("',' or '" + bracket.str() + "'");
  }

  std::string parseString() {
    accept("u");  // Python 2 marks Unicode strings.
    for (const llvm::StringRef quote : {"'", "\""}) {
      if (!accept(quote)) continue;
      const auto [text, after] = rest_.split(quote);
      rest_ = after;
      return text.str();
    }
    fail("a string");
  }

  std::string parseDescr() {
    if (accept("["))
      throwUserError("structured dtypes are not supported; save each field as its own array");
    return parseString();
  }

  bool parseBool() {
    if (accept("True")) return true;
    if (accept("False")) return false;
    fail("True or False");
  }

  std::vector<int64_t> parseShape() {
    std::vector<int64_t> shape;
    expect("(");
    while (!accept(")")) {
      if (rest_.consumeInteger(10, shape.emplace_back())) fail("an extent that fits in 64 bits");
      accept("L");  // Python 2 marks long integers.
      expectCommaOr(")");
    }
    return shape;
  }

  llvm::StringRef text_;
  llvm::StringRef rest_;
};

std::string tupleText(const std::vector<int64_t>& numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return fmt::format("({}{})", text, numbers.size() == 1 ? "," : "");
}

}  // namespace

NpyHeader takeNpyHeader(llvm::StringRef& contents) {
  if (!contents.consume_front(npy_magic))
    throwUserError("this is no .npy file; save the array with numpy.save");

  const llvm::StringRef version = takeBytes(contents, 2, "the version");
  const int major = version.bytes_begin()[0];
  const int minor = version.bytes_begin()[1];
  if (major < 1 || major > 3 || minor != 0)
    throwUserError(".npy version {}.{} is not supported, only 1.0, 2.0 and 3.0", major, minor);

  const char* length_field = takeBytes(contents, major == 1 ? 2 : 4, "the header's length").data();
  const uint32_t length =
      major == 1 ? endian::read16le(length_field) : endian::read32le(length_field);
  if (length > max_npy_header_bytes)
    throwUserError("the header has {} bytes, but the limit is {}", length, max_npy_header_bytes);
  return DictParser(takeBytes(contents, length, "the header")).parse();
}

std::string npyHeaderBytes(const NpyHeader& header) {
  std::string dict =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}", header.descr,
                  header.fortran_order ? "True" : "False", tupleText(header.shape));
  std::string start = npy_magic.str() + std::string{1, 0, 0, 0};

  // The format asks for spaces and a newline that align the data to 64 bytes.
  dict.resize(llvm::alignTo(start.size() + dict.size() + 1, 64) - start.size(), ' ');
  dict.back() = '\n';
  endian::write16le(&start[start.size() - 2], dict.size());
  return start + dict;
}

}  // namespace fusewright
