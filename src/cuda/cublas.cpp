// Matrix products by cuBLASLt. Its matrices are column-major, so it computes the result's
// transpose: that of b times that of a.
#include "cuda/cublas.h"

#include <cublasLt.h>
#include <fmt/ranges.h>

#include "cuda/libraries.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

// What NVIDIA advises from sm_90 on.
constexpr uint64_t max_workspace_bytes = uint64_t{32} << 20;

// The library allocates these, since their sizes change between its versions.
using MatrixLayout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;
using MatmulOperation = std::shared_ptr<cublasLtMatmulDescOpaque_t>;
using MatmulPreference = std::shared_ptr<cublasLtMatmulPreferenceOpaque_t>;

SharedLibrary openCublas() {
  SharedLibrary library(searchFor(NvidiaLibrary::CublasLt));
  // FUSEWRIGHT_CUBLASLT may name any version.
  checkDriverRunsLibrary(library, FW_FIND(library, cublasLtGetCudartVersion)());
  return library;
}

struct Cublas {
  SharedLibrary library = openCublas();
  FW_IMPORT(cublasLtGetVersion);
  FW_IMPORT(cublasLtCreate);
  FW_IMPORT(cublasLtGetStatusString);
  FW_IMPORT(cublasLtMatrixLayoutCreate);
  FW_IMPORT(cublasLtMatrixLayoutDestroy);
  FW_IMPORT(cublasLtMatrixLayoutSetAttribute);
  FW_IMPORT(cublasLtMatmulDescCreate);
  FW_IMPORT(cublasLtMatmulDescDestroy);
  FW_IMPORT(cublasLtMatmulDescSetAttribute);
  FW_IMPORT(cublasLtMatmulPreferenceCreate);
  FW_IMPORT(cublasLtMatmulPreferenceDestroy);
  FW_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  FW_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  FW_IMPORT(cublasLtMatmul);
};

const Cublas& cublas() {
  static const Cublas loaded;
  return loaded;
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw DeviceError(fmt::format("cuBLASLt failed: {}", cublas().cublasLtGetStatusString(status)));
}

/// Threads may share it. The device's context is current.
cublasLtHandle_t handleOf(const CudaDevice& device) {
  static std::mutex mutex;
  static std::map<const CudaDevice*, cublasLtHandle_t> handles;
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = handles[&device];
  if (handle == nullptr) check(cublas().cublasLtCreate(&handle));
  return handle;
}

template <class Setter, class Description, class Attribute, class T>
void set(Setter setter, const Description& description, Attribute attribute, const T& value) {
  check(setter(description.get(), attribute, static_cast<const void*>(&value), sizeof(T)));
}

cudaDataType_t cublasTypeOf(DType dtype) {
  switch (dtype) {
    case DType::F16: return CUDA_R_16F;
    case DType::BF16: return CUDA_R_16BF;
    case DType::F32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

bool isRowMajor(const Product::Operand& matrices) {
  return matrixStrides(matrices).second == 1;
}

MatrixLayout layoutOf(const Product::Operand& matrices, DType dtype) {
  auto [outer, inner] = std::pair(matrices.shape.rbegin()[1], matrices.shape.back());
  if (!isRowMajor(matrices)) std::swap(outer, inner);
  const auto [row_stride, column_stride] = matrixStrides(matrices);
  cublasLtMatrixLayout_t created = nullptr;
  check(cublas().cublasLtMatrixLayoutCreate(&created, cublasTypeOf(dtype), inner, outer,
                                            isRowMajor(matrices) ? row_stride : column_stride));
  MatrixLayout layout(created, cublas().cublasLtMatrixLayoutDestroy);
  const int64_t count = numelOf(llvm::ArrayRef(matrices.shape).drop_back(2));
  if (!std::in_range<int32_t>(count))
    throwUserError("a matmul on a GPU has at most 2^31 - 1 matrices, but this has {}", count);
  const auto setter = cublas().cublasLtMatrixLayoutSetAttribute;
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(count));
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batchStride(matrices));
  return layout;
}

/// It would assume 256 bytes.
uint32_t alignmentOf(const Product::Operand& matrices, DType dtype) {
  return static_cast<uint32_t>(std::gcd(max_access_bytes, batchStride(matrices) * bytesOf(dtype)));
}

MatmulPreference preferenceFor(const Product& product) {
  cublasLtMatmulPreference_t created = nullptr;
  check(cublas().cublasLtMatmulPreferenceCreate(&created));
  MatmulPreference preference(created, cublas().cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(cublas().cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  const DType dtype = product.node.dtype;
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_workspace_bytes);
  // The others round a split sum's parts to the result's dtype.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignmentOf(product.b, dtype));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignmentOf(product.a, dtype));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignmentOf(product.result, dtype));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignmentOf(product.result, dtype));
  return preference;
}

cublasComputeType_t computeTypeOf(const Node& matmul) {
  if (matmul.dtype == DType::F64) return CUBLAS_COMPUTE_64F;
  return matmul.matmul.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

MatmulOperation matmulOperationOf(const Product& product) {
  const bool is_double = product.node.dtype == DType::F64;
  cublasLtMatmulDesc_t created = nullptr;
  check(cublas().cublasLtMatmulDescCreate(&created, computeTypeOf(product.node),
                                          is_double ? CUDA_R_64F : CUDA_R_32F));
  MatmulOperation operation(created, cublas().cublasLtMatmulDescDestroy);
  const auto turn = [](const Product::Operand& x) {
    return isRowMajor(x) ? CUBLAS_OP_N : CUBLAS_OP_T;
  };
  const auto setter = cublas().cublasLtMatmulDescSetAttribute;
  set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSA, turn(product.b));
  set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSB, turn(product.a));
  if (product.hasBias())
    set(setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  return operation;
}

class CublasProduct final : public LoadedProduct {
 public:
  CublasProduct(const CudaDevice& device, const Product& product)
      : context_(device.context()),
        handle_(handleOf(device)),
        is_double_(product.node.dtype == DType::F64),
        operation_(matmulOperationOf(product)),
        a_(layoutOf(product.a, product.node.dtype)),
        b_(layoutOf(product.b, product.node.dtype)),
        result_(layoutOf(product.result, product.node.dtype)) {
    const MatmulPreference preference = preferenceFor(product);
    // Only its alignment counts here.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* bias = product.hasBias() ? reinterpret_cast<void*>(max_access_bytes) : nullptr;
    setBias(bias);
    int found = 0;
    check(cublas().cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), b_.get(), a_.get(),
                                                  result_.get(), result_.get(), preference.get(), 1,
                                                  &choice_, &found));
    if (found == 0)
      throw DeviceError(fmt::format("cuBLASLt has no kernel for a matmul of {} {} by {}",
                                    dtypeName(product.node.dtype), product.a.shape,
                                    product.b.shape));
  }

  int64_t workspaceBytes() const override { return static_cast<int64_t>(choice_.workspaceSize); }

  void run(const ProductMemory& memory, Stream stream) override {
    static constexpr float narrow_one = 1;
    static constexpr double wide_one = 1;
    static constexpr double zero = 0;
    const void* one = is_double_ ? static_cast<const void*>(&wide_one) : &narrow_one;
    const ContextScope scope(context_);
    const std::scoped_lock lock(mutex_);
    setBias(memory.bias);
    check(cublas().cublasLtMatmul(handle_, operation_.get(), one, memory.b, b_.get(), memory.a,
                                  a_.get(), &zero, memory.result, result_.get(), memory.result,
                                  result_.get(), &choice_.algo, memory.workspace,
                                  choice_.workspaceSize, static_cast<cudaStream_t>(stream)));
  }

 private:
  void setBias(void* bias) {
    set(cublas().cublasLtMatmulDescSetAttribute, operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        bias);
  }

  CUcontext context_;
  cublasLtHandle_t handle_;
  bool is_double_;
  /// Guards the operation, in which each call sets its own bias.
  std::mutex mutex_;
  MatmulOperation operation_;
  MatrixLayout a_;
  MatrixLayout b_;
  MatrixLayout result_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::unique_ptr<LoadedProduct> loadWithCublas(CudaDevice& device, const Product& product) {
  const ContextScope scope(device.context());
  return std::make_unique<CublasProduct>(device, product);
}

std::string describeCublas() {
  const size_t version = cublas().cublasLtGetVersion();
  return cublas().library.describe(
      fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100));
}

}  // namespace fusewright
