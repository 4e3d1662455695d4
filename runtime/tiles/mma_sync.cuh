// mma.sync for each type of the left operand, which the last argument chooses.
namespace fw {

FW_DEVICE void mmaSync(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, bf16) {
  mmaSyncBf16(sums, a, b0, b1);
}
FW_DEVICE void mmaSync(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, f16) {
  mmaSyncF16(sums, a, b0, b1);
}
FW_DEVICE void mmaSync(i32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, i8) {
  mmaSyncI8(sums, a, b0, b1);
}
FW_DEVICE void mmaSync(i32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, u8) {
  mmaSyncU8(sums, a, b0, b1);
}

}  // namespace fw
