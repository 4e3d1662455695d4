#include "fusewright/tensor.h"

#include "support/tensors.h"

namespace fusewright {
namespace {

using testing::HasSubstr;

Tensor describeOnly(const Numbers& shape, const Numbers& strides) {
  return {nullptr, DType::F32, shape, strides};
}

TEST(Layout, GivesPyTorchsStrides) {
  EXPECT_EQ(stridesOf(Layout::RowMajor, {2, 3, 4}), Numbers({12, 4, 1}));
  EXPECT_EQ(stridesOf(Layout::ColumnMajor, {2, 3, 4}), Numbers({1, 2, 6}));
  EXPECT_EQ(stridesOf(Layout::NWC, {2, 3, 4}), Numbers({12, 1, 3}));
  EXPECT_EQ(stridesOf(Layout::NHWC, {2, 3, 4, 5}), Numbers({60, 1, 15, 3}));
  EXPECT_EQ(stridesOf(Layout::NDHWC, {2, 3, 4, 5, 6}), Numbers({360, 1, 90, 18, 3}));
  EXPECT_EQ(stridesOf(Layout::NCHW, {2, 3, 0, 5}), Numbers({15, 5, 5, 1}));
  EXPECT_EQ(stridesOf(Layout::RowMajor, {}), Numbers());
  EXPECT_EQ(errorOf([] { stridesOf(Layout::NHWC, {2, 3}); }),
            "the layout nhwc is for rank 4, but the tensor has rank 2");
}

TEST(Layout, IsFoundFromStrides) {
  EXPECT_EQ(layoutOf({2, 3, 4, 5}, {60, 1, 15, 3}), Layout::NHWC);
  EXPECT_EQ(layoutOf({2, 1, 4}, {4, 99, 1}), Layout::RowMajor);
  EXPECT_EQ(layoutOf({2, 0}, {7, 7}), Layout::RowMajor);
  EXPECT_EQ(layoutOf({2, 3}, {4, 1}), std::nullopt);
  EXPECT_FALSE(hasLayout(Layout::NCW, {2, 3}, {3, 1}));
  EXPECT_EQ(layoutFromName(layoutName(Layout::NDHWC)), Layout::NDHWC);
  EXPECT_EQ(layoutFromName("hwc"), std::nullopt);
}

TEST(Shape, CountsElementsUpToTheLimit) {
  EXPECT_EQ(numelOf({}), 1);
  EXPECT_EQ(numelOf({3, 0, 2}), 0);
  EXPECT_EQ(numelOf({1 << 24, 1 << 24}), max_elements);
  EXPECT_THAT(errorOf([] { numelOf({max_elements, 2}); }), HasSubstr("at most 2^48"));
  EXPECT_THAT(errorOf([] { numelOf({0, 4, int64_t{1} << 62}); }), HasSubstr("too large"));
  EXPECT_THAT(errorOf([] { numelOf({2, -1}); }), HasSubstr("[2, -1] has a negative extent"));
}

TEST(Shape, ByteSpanReachesBackForNegativeStrides) {
  const ByteSpan span = byteSpanOf(describeOnly({2, 3}, {-10, 2}));
  EXPECT_EQ(span.begin, -40);
  EXPECT_EQ(span.end, 20);
  EXPECT_EQ(byteSpanOf(describeOnly({2, 0}, {5, 1})).end, 0);
}

TEST(Shape, FindsOverlap) {
  EXPECT_FALSE(mayOverlapItself({2, 3}, {1, -2}));
  EXPECT_FALSE(mayOverlapItself({1, 3}, {0, 5}));
  EXPECT_FALSE(mayOverlapItself({0, 3}, {0, 0}));
  EXPECT_TRUE(mayOverlapItself({2, 3}, {0, 1}));
  EXPECT_TRUE(mayOverlapItself({2, 3}, {2, 1}));
}

TEST(Shape, CopiesBetweenAnyStrides) {
  for (const DType dtype : {DType::U8, DType::BF16, DType::F32, DType::I64, DType::C128}) {
    const Tensor from = restrided(counting(dtype, {12}), {2, 2, 3}, {-6, 0, 2}, 6);
    EXPECT_EQ(valuesOf(from), Reals({6, 8, 10, 6, 8, 10, 0, 2, 4, 0, 2, 4}));
    const Tensor to = copyOf(from, Layout::ColumnMajor);
    EXPECT_EQ(valuesOf(restrided(to, {12}, {1})), Reals({6, 0, 6, 0, 8, 2, 8, 2, 10, 4, 10, 4}));
  }
}

TEST(Tensor, RefusesBadDescriptions) {
  EXPECT_THAT(errorOf([] { describeOnly({2, 3}, {1}); }), HasSubstr("one stride for each axis"));
  EXPECT_THAT(errorOf([] { describeOnly({-2}, {1}); }), HasSubstr("negative"));
  EXPECT_THAT(errorOf([] { describeOnly(Numbers(17, 1), Numbers(17, 1)); }), HasSubstr("rank 17"));
  EXPECT_THAT(errorOf([] { describeOnly({2}, {INT64_MIN}); }), HasSubstr("span more than"));
  EXPECT_THAT(errorOf([] { describeOnly({2}, {max_elements}); }), HasSubstr("span more than"));
  EXPECT_NO_THROW(describeOnly({2, 1}, {max_elements - 1, INT64_MAX}));

  const Tensor bytes = Tensor::empty(DType::U8, {8});
  EXPECT_THAT(errorOf([&] { return Tensor(elementAt(bytes, 2), DType::F32, {1}, {1}); }),
              HasSubstr("align it to the element size of 4 bytes"));
}

TEST(Tensor, EmptyIsAligned) {
  for (const int64_t extent : {0, 1, 100}) {
    const Tensor tensor = Tensor::empty(DType::U8, {extent});
    EXPECT_NE(tensor.data(), nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % 64, 0);
  }
}

TEST(Tensor, MoreThanTheMachineHasIsAnError) {
  EXPECT_THAT(errorOf<DeviceError>([] { Tensor::empty(DType::F64, {1 << 21, 1 << 21}); }),
              HasSubstr("f64[2097152, 2097152] needs 35184372088832 bytes, but only"));
}

TEST(DLPack, RoundTripsEveryDType) {
  for (const DType dtype : allDTypes()) {
    const Tensor tensor(nullptr, dtype, {2, 3}, {1, -2}, Place::cuda(1));
    const Tensor back = Tensor::fromDLPack(tensor.toDLPack());
    EXPECT_EQ(back.dtype(), dtype);
    EXPECT_EQ(back.shape(), tensor.shape());
    EXPECT_EQ(back.strides(), tensor.strides());
    EXPECT_TRUE(back.place() == Place::cuda(1));
  }
}

TEST(DLPack, UsesTheStandardTypeCodes) {
  EXPECT_EQ(Tensor::empty(DType::Bool, {}).toDLPack().dtype.code, 6);
  EXPECT_EQ(Tensor::empty(DType::F8E4M3, {}).toDLPack().dtype.code, 10);
  EXPECT_EQ(Tensor::empty(DType::F8E5M2, {}).toDLPack().dtype.code, 12);
}

TEST(DLPack, HonoursTheOffsetAndNullStrides) {
  const Tensor memory = counting(DType::I32, {8});
  const Tensor view = restrided(memory, {2, 2}, {1, 4});
  DLTensor described = view.toDLPack();
  described.strides = nullptr;
  described.byte_offset = 12;
  EXPECT_EQ(valuesOf(Tensor::fromDLPack(described)), Reals({3, 4, 5, 6}));
}

TEST(DLPack, RefusesWhatItCannotDescribe) {
  const Tensor tensor = counting(DType::I32, {8});
  DLTensor described = tensor.toDLPack();
  const auto convert = [&] { Tensor::fromDLPack(described); };
  described.dtype.code = kDLUInt;
  EXPECT_THAT(errorOf(convert), HasSubstr("(code 1, bits 32, lanes 1) is not supported"));
  described = tensor.toDLPack();
  described.device.device_type = kDLMetal;
  EXPECT_THAT(errorOf(convert), HasSubstr("device type 8"));
  described.ndim = -1;
  EXPECT_THAT(errorOf(convert), HasSubstr("rank -1"));
}

}  // namespace
}  // namespace fusewright
