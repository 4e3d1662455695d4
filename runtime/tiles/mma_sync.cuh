// mma.sync for either 16-bit float, which the last argument's type chooses.
namespace fw {

FW_DEVICE void mmaSync(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, bf16) {
  mmaSyncBf16(sums, a, b0, b1);
}
FW_DEVICE void mmaSync(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, f16) {
  mmaSyncF16(sums, a, b0, b1);
}

}  // namespace fw
