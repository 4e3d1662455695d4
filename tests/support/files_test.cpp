#include "support/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "fusewright/tensor_file.h"
#include "support/error.h"
#include "support/tensors.h"

namespace fusewright {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Files : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "fusewright-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    directory = name;
    file = directory / "file";
  }
  void TearDown() override { fs::remove_all(directory); }

  fs::path directory;
  fs::path file;
};

TEST_F(Files, ReadsWhatWasWritten) {
  writeFile(file, "a longer text");
  writeFile(file, "a\0b\r\n"s);
  EXPECT_EQ(readFile(file), "a\0b\r\n"s);
}

TEST_F(Files, ErrorsNameTheFileAndTheCause) {
  EXPECT_EQ(errorOf([&] { readFile(file); }),
            "cannot read " + file.string() + ": No such file or directory");
  EXPECT_THAT(errorOf([&] { readFile(directory); }), HasSubstr("Is a directory"));
  EXPECT_THAT(errorOf([&] { readFile("/dev/zero"); }), HasSubstr("limit of 256 MiB"));
  EXPECT_THAT(errorOf([&] { writeFile(directory, ""); }), HasSubstr("Is a directory"));
  EXPECT_THAT(errorOf([&] { writeFile(file / "below", ""); }), HasSubstr("file/below: No such"));
}

TEST_F(Files, KeepsPermissionsAndLinks) {
  const fs::path link = directory / "link";
  fs::create_symlink("file", link);
  writeFile(link, "made through a dangling link");
  fs::permissions(file, static_cast<fs::perms>(0762));
  writeFile(link, "new");
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(readFile(file), "new");
  EXPECT_EQ(fs::status(file).permissions(), static_cast<fs::perms>(0762));
}

TEST_F(Files, WritesThroughAPipe) {
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  const int reader = open(file.c_str(), O_RDONLY | O_NONBLOCK);
  writeFile(file, "text");
  std::string text(4, ' ');
  EXPECT_EQ(read(reader, text.data(), text.size()), 4);
  EXPECT_EQ(text, "text");
  EXPECT_TRUE(fs::is_fifo(file));
  close(reader);
}

TEST_F(Files, AppendsToAFileThatTheShellOpened) {
  writeFile(file, "earlier ");
  const int descriptor = open(file.c_str(), O_WRONLY | O_APPEND);
  writeFile(fmt::format("/dev/fd/{}", descriptor), "later");
  close(descriptor);
  EXPECT_EQ(readFile(file), "earlier later");
}

TEST_F(Files, AFailedWriteLeavesOnlyTheOldFile) {
  writeFile(file, "old");
  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {100, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string error = errorOf<DeviceError>([&] { writeFile(file, std::string(999, 'x')); });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(error, HasSubstr("File too large"));
  EXPECT_EQ(readFile(file), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(directory), fs::directory_iterator()), 1);
}

std::string littleEndian(uint64_t number, size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

std::string npyBytes(const std::string& dict, const std::string& data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + littleEndian(dict.size(), version == 1 ? 2 : 4) + dict +
         data;
}

std::string npyDict(const std::string& descr, const std::string& shape) {
  return "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }\n";
}

class Npy : public Files {
 protected:
  Tensor load(const std::string& bytes, std::optional<DType> expected = std::nullopt) {
    writeFile(file, bytes);
    return loadNpy(file, expected);
  }
  std::string refusal(const std::string& bytes) {
    std::string error = errorOf([&] { load(bytes); });
    EXPECT_THAT(error, HasSubstr(file.string()));
    return error;
  }
};

TEST_F(Npy, RoundTripsEveryDTypeAndShape) {
  for (const DType dtype : allDTypes()) {
    for (const Numbers& shape : {Numbers{}, Numbers{5}, Numbers{2, 0}, Numbers{2, 3, 2}}) {
      const Tensor tensor = counting(dtype, shape);
      saveNpy(file, tensor);
      const Tensor back = loadNpy(file, dtype);
      EXPECT_EQ(typeText(back.dtype(), back.shape()), typeText(dtype, shape));
      EXPECT_EQ(valuesOf(back), valuesOf(tensor));
    }
  }
}

TEST_F(Npy, WritesWhatNumPyDoes) {
  saveNpy(file, restrided(counting(DType::I16, {4}), {2}, {-2}, 3));
  const std::string dict = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  EXPECT_EQ(readFile(file),
            npyBytes(dict + std::string(117 - dict.size(), ' ') + "\n", "\3\0\1\0"s));
}

TEST_F(Npy, KeepsFortranOrderAsStrides) {
  saveNpy(file, restrided(counting(DType::BF16, {6}), {2, 3}, {1, 2}));
  EXPECT_THAT(readFile(file), HasSubstr("'descr': '<f4', 'fortran_order': True"));
  const Tensor tensor = loadNpy(file, DType::BF16);
  EXPECT_EQ(tensor.strides(), Numbers({1, 2}));
  EXPECT_EQ(valuesOf(tensor), Reals({0, 2, 4, 1, 3, 5}));
}

TEST_F(Npy, ReadsEveryVersionAndSpelling) {
  const std::string dict = R"({u"shape":(1L,2L),"fortran_order":False,"descr":"|u1"})";
  for (const char version : {'\1', '\2', '\3'})
    EXPECT_EQ(valuesOf(load(npyBytes(dict, "\7\11", version))), Reals({7, 9}));
}

TEST_F(Npy, SwapsBigEndianNumbers) {
  EXPECT_EQ(valuesOf(load(npyBytes(npyDict("'>i2'", "(2,)"), "\1\0\0\2"s))), Reals({256, 2}));
  const Tensor number = load(npyBytes(npyDict("'>c8'", "()"), "\x3f\x80\0\0\x40\0\0\0"s));
  EXPECT_EQ(scalarText(loadScalar(number.data(), DType::C64)), "complex(1.0, 2.0)");
}

TEST_F(Npy, NormalizesBools) {
  const Tensor tensor = load(npyBytes(npyDict("'|b1'", "(3,)"), "\0\2\xff"s));
  EXPECT_EQ(std::string(static_cast<const char*>(tensor.data()), 3), "\0\1\1"s);
}

TEST_F(Npy, ReadsWhatMlDtypesSaves) {
  EXPECT_EQ(valuesOf(load(npyBytes(npyDict("'<V2'", "()"), "\xc0\x3f"))), Reals({1.5}));
  EXPECT_EQ(valuesOf(load(npyBytes(npyDict("'<f1'", "()"), "\x3e"))), Reals({1.5}));
  const std::string raw_byte = npyBytes(npyDict("'<V1'", "()"), "\x3c");
  EXPECT_EQ(valuesOf(load(raw_byte, DType::F8E4M3)), Reals({1.5}));
  EXPECT_THAT(refusal(raw_byte), HasSubstr("load it as f8e4m3"));
  // e5m2 has a code of its own, so these bytes are something else.
  EXPECT_THROW(load(raw_byte, DType::F8E5M2), UserError);
}

TEST_F(Npy, ConvertsOnlyToWhatNumPyLacks) {
  saveNpy(file, tensorOf(DType::F32, {}, {1.001}));
  EXPECT_EQ(valuesOf(loadNpy(file, DType::BF16)), Reals({1}));
  EXPECT_EQ(loadNpy(file, DType::F16).dtype(), DType::F32);
  EXPECT_EQ(loadNpy(file).dtype(), DType::F32);
}

TEST_F(Npy, NamesUnsupportedDTypesAndTheFix) {
  const auto of = [&](const std::string& descr) {
    return refusal(npyBytes(npyDict(descr, "()"), ""));
  };
  EXPECT_THAT(of("'<u2'"), HasSubstr("uint16 is not supported; convert with .astype('int32')"));
  EXPECT_THAT(of("'<f16'"), HasSubstr("float128"));
  EXPECT_THAT(of("'|O'"), HasSubstr("dtype object"));
  EXPECT_THAT(of("'<U5'"), HasSubstr("'<U5' (text)"));
  EXPECT_THAT(of("''"), HasSubstr("dtype ''"));
  EXPECT_THAT(of("[('a', '<i4')]"), HasSubstr("structured"));
}

TEST_F(Npy, RefusesEveryTruncation) {
  const std::string whole = npyBytes(npyDict("'<i2'", "(2,)"), "abcd");
  for (size_t length = 6; length < whole.size(); ++length)
    EXPECT_THAT(refusal(whole.substr(0, length)), HasSubstr("truncated")) << length;
}

TEST_F(Npy, RefusesBadHeaders) {
  const auto of = [&](const std::string& shape) {
    return refusal(npyBytes(npyDict("'<f4'", shape), ""));
  };
  EXPECT_THAT(of("(4294967296, 4294967296)"), HasSubstr("too large"));
  EXPECT_THAT(of("(1000000000000,)"), HasSubstr("needs 4000000000000 bytes, but 0 are left"));
  EXPECT_THAT(of("(99999999999999999999,)"), HasSubstr("fits in 64 bits"));
  EXPECT_THAT(of("(-1,)"), HasSubstr("negative"));
  EXPECT_THAT(of("(2 3)"), HasSubstr("expected ',' or ')'"));
  EXPECT_THAT(refusal(npyBytes("{'descr': '<f4'}", "")), HasSubstr("expected the keys"));
  EXPECT_THAT(refusal(npyBytes("{}", "", 4)), HasSubstr("version 4.0"));
  EXPECT_THAT(refusal("\x93NUMPY\2\0\xff\xff\xff\xff"s), HasSubstr("the limit is 65535"));
}

TEST_F(Npy, RecognizesOtherKindsOfFile) {
  EXPECT_THAT(refusal(""), HasSubstr("empty"));
  EXPECT_THAT(refusal("1,2,3"), HasSubstr("no .npy file"));
  EXPECT_THAT(refusal("PK\3\4...."), HasSubstr("unzip an .npz"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
  EXPECT_THAT(errorOf([] { loadNpy("/dev/zero"); }), HasSubstr("it is a device"));
  EXPECT_THAT(errorOf([&] { loadNpy(directory); }), HasSubstr("Is a directory"));
}

class Safetensors : public Files {
 protected:
  void write(const std::string& header, const std::string& data = "") {
    writeFile(file, littleEndian(header.size(), 8) + header + data);
  }
  std::string refusal(const std::string& key = "a") {
    std::string error = errorOf([&] { loadSafetensor(file, key); });
    EXPECT_THAT(error, HasSubstr(file.string()));
    return error;
  }
  std::string refusalOfEntry(const std::string& fields) {
    write(R"({"a": {)" + fields + "}}", "12345678");
    return refusal();
  }
};

TEST_F(Safetensors, RoundTripsEveryDTypeItHas) {
  std::vector<std::pair<std::string, Tensor>> tensors = {
      {"rank 0", counting(DType::I8, {})}, {"\"émpty\"", counting(DType::F32, {0, 3})}};
  for (const DType dtype : allDTypes()) {
    if (dtype != DType::C128 && dtype != DType::I4 && dtype != DType::U4)
      tensors.emplace_back(dtypeName(dtype), restrided(counting(dtype, {6}), {3, 2}, {1, 3}));
  }
  saveSafetensors(file, tensors);
  EXPECT_EQ(safetensorKeys(file).size(), tensors.size());
  for (const auto& [key, tensor] : tensors) {
    const Tensor back = loadSafetensor(file, key);
    EXPECT_EQ(typeText(back.dtype(), back.shape()), typeText(tensor.dtype(), tensor.shape()));
    EXPECT_EQ(valuesOf(back), valuesOf(tensor)) << key;
  }
}

TEST_F(Safetensors, ReadsOneMisalignedTensorAmongUnsupportedOnes) {
  write(R"({"__metadata__": {"note": "\"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[["},
            "b": {"dtype": "I16", "shape": [1], "data_offsets": [1, 3]},
            "a": {"dtype": "F8_E3M4", "shape": [1], "data_offsets": [0, 1]}}  )",
        "\7\1\2");
  EXPECT_THAT(safetensorKeys(file), ElementsAre("a", "b"));
  EXPECT_EQ(valuesOf(loadSafetensor(file, "b")), Reals({513}));
  EXPECT_THAT(refusal("a"), HasSubstr("dtype F8_E3M4, which is not supported; save it as F32"));
}

TEST_F(Safetensors, AMissingKeyListsTheNearest) {
  const Tensor tensor = counting(DType::F32, {1});
  saveSafetensors(file,
                  {{"bias", tensor}, {"bert.encoder.norm.weight", tensor}, {"norm.w", tensor}});
  EXPECT_THAT(refusal("norm.weight"),
              HasSubstr("are 'bert.encoder.norm.weight', 'norm.w', 'bias'"));
  saveSafetensors(file, {});
  EXPECT_THAT(refusal(), HasSubstr("nor any other"));
}

TEST_F(Safetensors, RefusesEveryTruncationWhicheverKeyIsAskedFor) {
  saveSafetensors(file, {{"a", counting(DType::F32, {2})}, {"b", counting(DType::U8, {3})}});
  const std::string whole = readFile(file);
  for (size_t length = 1; length < whole.size(); ++length) {
    writeFile(file, whole.substr(0, length));
    EXPECT_THAT(refusal(), HasSubstr("truncated")) << length;
  }
}

TEST_F(Safetensors, RefusesBadEntries) {
  EXPECT_THAT(refusalOfEntry(R"("dtype": "F32", "shape": [3], "data_offsets": [0, 8])"),
              HasSubstr("f32[3] and needs 12 bytes, but its data_offsets give it 8"));
  EXPECT_THAT(refusalOfEntry(R"("dtype": "F32", "shape": [1], "data_offsets": [-4, 0])"),
              HasSubstr("are no range"));
  EXPECT_THAT(refusalOfEntry(R"("dtype": "F32", "shape": [1], "data_offsets": [8, 12])"),
              HasSubstr("truncated"));
  EXPECT_THAT(
      refusalOfEntry(R"("dtype": "U8", "shape": [4294967296, 4294967296], "data_offsets": [0, 0])"),
      HasSubstr("too large"));
  EXPECT_THAT(refusalOfEntry(R"("dtype": "F32", "shape": ["x"], "data_offsets": [0, 4])"),
              AllOf(HasSubstr("malformed"), HasSubstr("shape[0]")));
}

TEST_F(Safetensors, RefusesBadHeaders) {
  write(std::string(1000000, '['));
  EXPECT_THAT(refusal(), HasSubstr("limit of 32 levels"));
  write("{nonsense");
  EXPECT_THAT(refusal(), HasSubstr("no valid JSON"));
  write("[]");
  EXPECT_THAT(refusal(), HasSubstr("no JSON object"));
  writeFile(file, std::string(16, '\xff'));
  EXPECT_THAT(refusal(), HasSubstr("limit of 32 MiB"));
  saveNpy(file, counting(DType::F32, {2}));
  EXPECT_THAT(refusal(), HasSubstr("this is an .npy file"));
}

TEST_F(Safetensors, WritesNothingThatItCannotWriteWhole) {
  const Tensor tensor = counting(DType::F32, {1});
  const auto with = [&](const std::string& key, const Tensor& second) {
    return errorOf([&] { saveSafetensors(file, {{"a", tensor}, {key, second}}); });
  };
  EXPECT_THAT(with("a", tensor), HasSubstr("the key 'a' is taken"));
  EXPECT_THAT(with("__metadata__", tensor), HasSubstr("is taken"));
  EXPECT_THAT(with("\xff", tensor), HasSubstr("not UTF-8"));
  EXPECT_THAT(with("z", counting(DType::C128, {1})), HasSubstr("save it as .npy"));
  EXPECT_THAT(with("z", Tensor(nullptr, DType::F32, {}, {}, Place::cuda())), HasSubstr("on a GPU"));
  EXPECT_TRUE(fs::is_empty(directory));
}

}  // namespace
}  // namespace fusewright
