#include "cpu/onednn.h"

#include <fmt/ranges.h>
#include <oneapi/dnnl/dnnl.h>

#include <cstring>

#include "cpu/memory_pool.h"
#include "cpu/threads.h"
#include "cpu/weight_operand.h"
#include "ir/contraction.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/fork_guard.h"
#include "support/shared_library.h"

namespace fusewright::cpu {
namespace {

using Numbers = std::vector<int64_t>;
using Description = std::shared_ptr<dnnl_memory_desc>;
using Choice = std::shared_ptr<dnnl_primitive_desc>;

LibrarySearch searchForOneDnn() {
  LibrarySearch search{.title = "oneDNN",
                       .variable = "FUSEWRIGHT_ONEDNN",
                       .names = {"libdnnl.so.3"},
                       .places = {folderOfThisLibrary(), LibrarySearch::on_loader_path},
                       .advice = "install oneDNN 3"};
#ifdef FUSEWRIGHT_ONEDNN_DIR
  search.places.emplace_back(FUSEWRIGHT_ONEDNN_DIR "/lib");
#endif
  return search;
}

struct OneDnn {
  SharedLibrary library{searchForOneDnn()};
  FW_IMPORT(dnnl_version);
  FW_IMPORT(dnnl_get_effective_cpu_isa);
  FW_IMPORT(dnnl_engine_create);
  FW_IMPORT(dnnl_stream_create);
  FW_IMPORT(dnnl_stream_destroy);
  FW_IMPORT(dnnl_memory_desc_create_with_strides);
  FW_IMPORT(dnnl_memory_desc_create_with_tag);
  FW_IMPORT(dnnl_memory_desc_clone);
  FW_IMPORT(dnnl_memory_desc_destroy);
  FW_IMPORT(dnnl_memory_desc_equal);
  FW_IMPORT(dnnl_memory_desc_get_size);
  FW_IMPORT(dnnl_memory_desc_query);
  FW_IMPORT(dnnl_memory_create);
  FW_IMPORT(dnnl_memory_destroy);
  FW_IMPORT(dnnl_primitive_attr_create);
  FW_IMPORT(dnnl_primitive_attr_set_scratchpad_mode);
  FW_IMPORT(dnnl_primitive_attr_set_fpmath_mode);
  FW_IMPORT(dnnl_matmul_primitive_desc_create);
  FW_IMPORT(dnnl_convolution_forward_primitive_desc_create);
  FW_IMPORT(dnnl_reorder_primitive_desc_create);
  FW_IMPORT(dnnl_primitive_desc_query);
  FW_IMPORT(dnnl_primitive_desc_query_md);
  FW_IMPORT(dnnl_primitive_desc_destroy);
  FW_IMPORT(dnnl_primitive_create);
  FW_IMPORT(dnnl_primitive_execute);
  FW_IMPORT(dnnl_primitive_destroy);
  dnnl_engine_t engine = nullptr;
  dnnl_primitive_attr_t attributes = nullptr;

  OneDnn() {
    check(dnnl_engine_create(&engine, dnnl_cpu, 0));
    check(dnnl_primitive_attr_create(&attributes));
    // Its own scratch memory would tie a primitive to one thread.
    check(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    check(dnnl_primitive_attr_set_fpmath_mode(attributes, dnnl_fpmath_mode_strict));
  }

  static void check(dnnl_status_t status) {
    if (status == dnnl_out_of_memory) throw DeviceError("out of memory in oneDNN");
    if (status == dnnl_invalid_arguments || status == dnnl_unimplemented)
      throw DeviceError("oneDNN does not support it");
    if (status != dnnl_success)
      throw DeviceError(fmt::format("oneDNN failed with the status {}", static_cast<int>(status)));
  }
};

const OneDnn& api() {
  static const OneDnn loaded;
  return loaded;
}

/// Calls one of oneDNN's `create` functions, whose first parameter is its result.
template <class T, class... Parameters, class... Arguments>
std::shared_ptr<T> make(dnnl_status_t (*create)(T**, Parameters...), dnnl_status_t (*destroy)(T*),
                        Arguments... arguments) {
  T* made = nullptr;
  OneDnn::check(create(&made, arguments...));
  return {made, destroy};
}

/// The element types of a product's operands and result.
struct Types {
  explicit Types(const Node& product) {
    if (!isByteProduct(product)) return;
    a = dnnl_u8;
    b = dnnl_s8;
    result = dnnl_s32;
  }

  dnnl_data_type_t a = dnnl_f32;
  dnnl_data_type_t b = dnnl_f32;
  dnnl_data_type_t result = dnnl_f32;
};

Description describe(const Product::Operand& tensor, dnnl_data_type_t type) {
  return make(api().dnnl_memory_desc_create_with_strides, api().dnnl_memory_desc_destroy,
              static_cast<int>(tensor.shape.size()), tensor.shape.data(), type,
              tensor.strides.data());
}

Description describe(const Numbers& shape, dnnl_format_tag_t layout, dnnl_data_type_t type) {
  return make(api().dnnl_memory_desc_create_with_tag, api().dnnl_memory_desc_destroy,
              static_cast<int>(shape.size()), shape.data(), type, layout);
}

Description copyOfDescription(const_dnnl_memory_desc_t description) {
  return make(api().dnnl_memory_desc_clone, api().dnnl_memory_desc_destroy, description);
}

/// Tells apart the layouts that a tensor of one shape can have.
std::string layoutText(const_dnnl_memory_desc_t description) {
  const auto list = [&](dnnl_query_t count_query, dnnl_query_t query) {
    int count = 0;
    const dnnl_dims_t* numbers = nullptr;
    OneDnn::check(api().dnnl_memory_desc_query(description, count_query, &count));
    OneDnn::check(api().dnnl_memory_desc_query(description, query, static_cast<void*>(&numbers)));
    return Numbers(*numbers, *numbers + count);
  };
  return fmt::format("{}{}{}{}", list(dnnl_query_ndims_s32, dnnl_query_padded_dims),
                     list(dnnl_query_ndims_s32, dnnl_query_strides),
                     list(dnnl_query_inner_nblks_s32, dnnl_query_inner_blks),
                     list(dnnl_query_inner_nblks_s32, dnnl_query_inner_idxs));
}

class Primitive {
 public:
  explicit Primitive(Choice choice)
      : choice_(std::move(choice)),
        primitive_(make(api().dnnl_primitive_create, api().dnnl_primitive_destroy, choice_.get())) {
  }

  const_dnnl_memory_desc_t layoutOf(int argument) const {
    return api().dnnl_primitive_desc_query_md(choice_.get(), dnnl_query_exec_arg_md, argument);
  }
  int64_t bytesOf(int argument) const {
    return static_cast<int64_t>(api().dnnl_memory_desc_get_size(layoutOf(argument)));
  }

  /// An argument with no memory is left out.
  void run(llvm::SmallVector<std::pair<int, void*>, 5> given) const {
    const std::shared_ptr<void> scratch = allocatePooled(bytesOf(DNNL_ARG_SCRATCHPAD));
    given.emplace_back(DNNL_ARG_SCRATCHPAD, scratch.get());
    llvm::SmallVector<std::shared_ptr<dnnl_memory>, 5> owned;
    llvm::SmallVector<dnnl_exec_arg_t, 5> arguments;
    for (const auto& [argument, data] : given) {
      if (data == nullptr) continue;
      owned.push_back(make(api().dnnl_memory_create, api().dnnl_memory_destroy, layoutOf(argument),
                           api().engine, data));
      arguments.push_back({argument, owned.back().get()});
    }
    const auto stream = make(api().dnnl_stream_create, api().dnnl_stream_destroy, api().engine,
                             dnnl_stream_default_flags);
    OneDnn::check(api().dnnl_primitive_execute(
        primitive_.get(), stream.get(), static_cast<int>(arguments.size()), arguments.data()));
  }

 private:
  Choice choice_;
  std::shared_ptr<dnnl_primitive> primitive_;
};

/// What oneDNN is asked for.
struct Problem {
  Description a;
  Description b;
  Description bias;
  Description result;
  /// If set, the layout that b is copied into, which may be left for it to choose.
  Description arranged_b;
  // Empty for a matmul.
  Numbers strides;
  Numbers dilations;
  Numbers padding;

  Choice choose() const {
    const dnnl_memory_desc* weights = arranged_b ? arranged_b.get() : b.get();
    if (strides.empty())
      return make(api().dnnl_matmul_primitive_desc_create, api().dnnl_primitive_desc_destroy,
                  api().engine, a.get(), weights, bias.get(), result.get(), api().attributes);
    return make(api().dnnl_convolution_forward_primitive_desc_create,
                api().dnnl_primitive_desc_destroy, api().engine, dnnl_forward_inference,
                dnnl_convolution_direct, a.get(), weights, bias.get(), result.get(), strides.data(),
                dilations.data(), padding.data(), padding.data(), api().attributes);
  }
};

/// Without the batch axes that `result` has only one element along. An axis that repeats gets one
/// element, and a stride that lies outside all others.
Product::Operand matricesOf(const Product::Operand& given, const Numbers& result) {
  const auto [row_stride, column_stride] = matrixStrides(given);
  Product::Operand own{{given.shape.end() - 2, given.shape.end()}, {row_stride, column_stride}};
  int64_t span = std::max(own.shape[0] * row_stride, own.shape[1] * column_stride);
  for (const auto& [extent, stride] : llvm::zip_equal(given.shape, given.strides))
    span = std::max(span, extent > 1 ? extent * stride : 0);
  for (size_t axis = result.size() - 2; axis-- > 0;) {
    if (result[axis] == 1) continue;
    const bool repeats = given.strides[axis] == 0;
    own.shape.insert(own.shape.begin(), repeats ? 1 : result[axis]);
    own.strides.insert(own.strides.begin(), repeats ? span : given.strides[axis]);
  }
  return own;
}

std::string implementationOf(const Choice& choice) {
  const char* name = nullptr;
  OneDnn::check(api().dnnl_primitive_desc_query(choice.get(), dnnl_query_impl_info_str, 0,
                                                static_cast<void*>(&name)));
  return name;
}

bool runsAvx2Blocks(const Choice& choice) {
  return implementationOf(choice) == "brg_matmul:avx2";
}

/// The layout that oneDNN wants for the weight [depth, columns] of a matmul with many rows.
Description layoutForManyRows(const Numbers& shape, const Types& types) {
  constexpr int64_t rows = 64;
  Problem tall{.a = describe({rows, shape[0]}, dnnl_ab, types.a),
               .result = describe({rows, shape[1]}, dnnl_ab, types.result),
               .arranged_b = describe(shape, dnnl_format_tag_any, types.b)};
  const Choice choice = tall.choose();
  if (types.b == dnnl_f32 && runsAvx2Blocks(choice)) {
    // It chooses blocks of 64 columns even for AVX2, whose kernel goes down 16 at a time.
    tall.arranged_b = describe(shape, dnnl_BA16a16b, types.b);
    if (runsAvx2Blocks(tall.choose())) return tall.arranged_b;
  }
  return copyOfDescription(
      api().dnnl_primitive_desc_query_md(choice.get(), dnnl_query_weights_md, 0));
}

/// By itself oneDNN would rearrange b at each call, in pieces. It would also choose a layout for
/// each number of rows, and the weight would then be held in all of them.
void arrangeWeightsOnce(Problem& problem, const Numbers& shape, const Types& types) {
  problem.arranged_b = layoutForManyRows(shape, types);
  // Only its slow reference code may take that layout with these rows.
  if (implementationOf(problem.choose()).starts_with("ref"))
    problem.arranged_b = describe(shape, dnnl_format_tag_any, types.b);
}

Problem matmulOf(const Product& product) {
  const Product::Operand b = matricesOf(product.b, product.result.shape);
  const Types types(product.node);
  Problem problem{
      .a = describe(matricesOf(product.a, product.result.shape), types.a),
      .b = describe(b, types.b),
      .result = describe(matricesOf(product.result, product.result.shape), types.result)};
  if (product.hasBias()) {
    Numbers shape(b.shape.size(), 1);
    shape.back() = b.shape.back();
    problem.bias = describe({shape, stridesOf(Layout::RowMajor, shape)}, types.result);
  }
  if (product.weight != nullptr && b.shape.size() == 2) arrangeWeightsOnce(problem, b.shape, types);
  return problem;
}

Problem convolutionOf(const Product& product) {
  // oneDNN's kernels run along the last axis, so they are slow if that has one element, as it does
  // where a model writes a 1D convolution as one of [length, 1]. Such an axis is left out.
  Numbers image = product.a.shape;
  Numbers filters = product.b.shape;
  Numbers result = product.result.shape;
  llvm::ArrayRef<Slide> slides = product.node.slides;
  while (slides.size() > 1 && image.back() == 1 && slides.back().padding == 0) {
    for (Numbers* shape : {&image, &filters, &result}) shape->pop_back();
    slides = slides.drop_back();
  }
  const auto spatial = slides.size() - 1;
  const auto images = std::array{dnnl_nwc, dnnl_nhwc, dnnl_ndhwc}.at(spatial);
  auto layout = std::array{dnnl_owi, dnnl_ohwi, dnnl_odhwi}.at(spatial);
  if (const int groups = product.node.groups; groups > 1) {
    filters[0] /= groups;
    filters.insert(filters.begin(), groups);
    layout = std::array{dnnl_abdc, dnnl_abdec, dnnl_abdefc}.at(spatial);
  }
  const Types types(product.node);
  Problem problem{
      .a = describe(image, images, types.a),
      .b = describe(filters, layout, types.b),
      .bias = product.hasBias() ? describe({product.b.shape[0]}, dnnl_a, types.result) : nullptr,
      .result = describe(result, images, types.result),
      .arranged_b = describe(filters, dnnl_format_tag_any, types.b)};
  for (const Slide slide : slides) {
    problem.strides.push_back(slide.stride);
    problem.dilations.push_back(slide.dilation - 1);
    problem.padding.push_back(slide.padding);
  }
  return problem;
}

Choice chooseReorder(const_dnnl_memory_desc_t from, const_dnnl_memory_desc_t to) {
  return make(api().dnnl_reorder_primitive_desc_create, api().dnnl_primitive_desc_destroy, from,
              api().engine, to, api().engine, api().attributes);
}

WeightOperand::Reorder reorderBetween(const Description& from, const Description& to) {
  return [from, to](const void* source, void* destination) {
    prepareThreadsForLibrary();
    Primitive(chooseReorder(from.get(), to.get()))
        .run({{DNNL_ARG_FROM, const_cast<void*>(source)}, {DNNL_ARG_TO, destination}});
  };
}

std::shared_ptr<void> arrangedWeight(const WeightOperand& weight, const Description& plain,
                                     const Description& wanted) {
  return weight.arranged(
      fmt::format("oneDNN {} {}", layoutText(plain.get()), layoutText(wanted.get())),
      static_cast<int64_t>(api().dnnl_memory_desc_get_size(wanted.get())),
      reorderBetween(plain, wanted), reorderBetween(wanted, plain));
}

/// oneDNN plans for the number of threads that it finds.
class PlannedProduct {
 public:
  PlannedProduct(const Problem& problem, const std::optional<WeightOperand>& weight)
      : product_(problem.choose()) {
    const Description wanted = copyOfDescription(product_.layoutOf(DNNL_ARG_WEIGHTS));
    const bool is_in_place =
        !problem.arranged_b || api().dnnl_memory_desc_equal(wanted.get(), problem.b.get()) != 0;
    if (weight) {
      held_b_ = is_in_place ? weight->inPlace() : arrangedWeight(*weight, problem.b, wanted);
    } else if (!is_in_place) {
      reorder_.emplace(chooseReorder(problem.b.get(), wanted.get()));
    }
  }

  /// Without VNNI, oneDNN adds pairs of byte products in 16 bits, which saturates if an element of
  /// a is over 128. So this runs the product on the part of a up to 128, and again on the rest.
  /// Only chips without AVX2 come here.
  void runInTwoParts(const ProductMemory& memory) const {
    const int64_t bytes = product_.bytesOf(DNNL_ARG_SRC);
    const int64_t result_bytes = product_.bytesOf(DNNL_ARG_DST);
    const std::shared_ptr<void> part = allocatePooled(bytes);
    const std::shared_ptr<void> more = allocatePooled(result_bytes);
    const auto run_on = [&](void* result, auto part_of) {
      const auto* a = static_cast<const uint8_t*>(memory.a);
      std::transform(a, a + bytes, static_cast<uint8_t*>(part.get()), part_of);
      run({.a = part.get(), .b = memory.b, .result = result});
    };
    constexpr uint8_t limit = 128;
    run_on(memory.result, [=](uint8_t byte) { return std::min(byte, limit); });
    // A result with gaps leaves them alone, so there the zeros are added.
    std::memset(more.get(), 0, result_bytes);
    run_on(more.get(), [=](uint8_t byte) { return byte - std::min(byte, limit); });
    auto* sums = static_cast<uint32_t*>(memory.result);
    std::transform(sums, sums + result_bytes / 4, static_cast<uint32_t*>(more.get()), sums,
                   std::plus());
  }

  void run(const ProductMemory& memory) const {
    const std::shared_ptr<void> b = reorder_ ? arrange(memory.b) : held_b_;
    product_.run({{DNNL_ARG_SRC, memory.a},
                  {DNNL_ARG_WEIGHTS, b ? b.get() : memory.b},
                  {DNNL_ARG_BIAS, memory.bias},
                  {DNNL_ARG_DST, memory.result}});
  }

 private:
  std::shared_ptr<void> arrange(void* b) const {
    std::shared_ptr<void> memory = allocatePooled(product_.bytesOf(DNNL_ARG_WEIGHTS));
    reorder_->run({{DNNL_ARG_FROM, b}, {DNNL_ARG_TO, memory.get()}});
    return memory;
  }

  Primitive product_;
  /// Set if each call must arrange b.
  std::optional<Primitive> reorder_;
  /// Set if b lies in a weight.
  std::shared_ptr<void> held_b_;
};

bool hasInstructions(dnnl_cpu_isa_t isa) {
  return (api().dnnl_get_effective_cpu_isa() & isa) == isa;
}

bool hasVnni() {
  // Some of oneDNN's AVX-512 kernels use VNNI only if AVX-512 has it.
  return hasInstructions(hasInstructions(dnnl_cpu_isa_avx512_core) ? dnnl_cpu_isa_avx512_core_vnni
                                                                   : dnnl_cpu_isa_avx2_vnni);
}

class OneDnnProduct final : public LoadedProduct {
 public:
  explicit OneDnnProduct(const Product& product)
      : problem_(product.node.kind == NodeKind::Matmul ? matmulOf(product)
                                                       : convolutionOf(product)),
        weight_(WeightOperand::of(product)),
        threads_(prepareThreadsForLibrary()),
        may_saturate_(isByteProduct(product.node) && !hasVnni()),
        planned_(problem_, weight_) {}

  void run(const ProductMemory& memory, Stream /*stream*/) override {
    // oneDNN has locks and static variables of its own.
    const ForkGuard guard;
    const auto run_with = [&](const PlannedProduct& planned) {
      may_saturate_ ? planned.runInTwoParts(memory) : planned.run(memory);
    };
    if (prepareThreadsForLibrary() == threads_) return run_with(planned_);
    // oneDNN's own cache makes this cheap.
    run_with(PlannedProduct(problem_, weight_));
  }

 private:
  Problem problem_;
  std::optional<WeightOperand> weight_;
  int threads_;
  bool may_saturate_;
  PlannedProduct planned_;
};

}  // namespace

std::unique_ptr<LoadedProduct> loadWithOneDnn(const Product& product) try {
  const ForkGuard guard;
  return std::make_unique<OneDnnProduct>(product);
} catch (const DeviceError& error) {
  throw DeviceError(fmt::format("the product '{}' of {} by {}: {}", product.node.name,
                                product.a.shape, product.b.shape, error.what()));
}

std::string describeOneDnn() {
  const dnnl_version_t& version = *api().dnnl_version();
  return api().library.describe(
      fmt::format("{}.{}.{}", version.major, version.minor, version.patch));
}

}  // namespace fusewright::cpu
