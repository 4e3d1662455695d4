#include "cuda/matmul_call.h"

#include "lower/matmul_program.h"
#include "schedule/main_loops.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

class MatmulWriter {
 public:
  MatmulWriter(const Kernel& kernel, SourceWriter& out)
      : kernel_(kernel),
        program_(*kernel.matmul_program),
        schedule_(program_.schedule),
        matmul_(program_.matmul),
        uses_wgmma_(schedule_.main_loop == MainLoop::WgmmaMatmul),
        out_(out) {}

  void writeEpilogue(llvm::function_ref<void()> write_body) {
    out_.open(fmt::format("const auto epilogue = [&](MatmulTask task, const {}* {}, {} awaitTile)",
                          typeOf(matmul_.tile), out_.bufferName(matmul_.tile),
                          uses_wgmma_ ? "AwaitConsumers" : "AwaitBlock"));
    out_.line("const i32 block_number = task.block;");
    if (matmul_.hasGroupsOfRows())
      out_.line("const Index first_row = task.first_row, end_row = first_row + task.rows;");
    const auto is_barrier = [](const Statement& s) { return s.kind == Statement::Kind::Barrier; };
    if (llvm::any_of(kernel_.statements, is_barrier))
      out_.line("const auto barrier = [] {{ barrierOf<{}>(); }};", epilogueThreads());
    write_body();
    out_.close(";");
  }

  void writeShape() {
    const bool has_bias =
        llvm::any_of(matmul_.panels, [](const Panel& p) { return p.bias.has_value(); });
    out_.open("struct Shape");
    out_.line("using Left = {};", typeOf(matmul_.left.buffer));
    out_.line("using Right = {};", typeOf(matmul_.panels[0].right.buffer));
    out_.line("using Result = {};", typeOf(matmul_.tile));
    const bool multiplies_integers = kernel_.buffers[matmul_.tile].dtype == DType::I32;
    out_.line("using Sum = {};", multiplies_integers ? "i32" : "f32");
    out_.line("using Tasks = {}<Shape>;", tasksType());
    out_.line("enum {{ multiplies_integers = {}, gathers_rows = {}, has_scales = {} }};",
              multiplies_integers, matmul_.gathersRows(), matmul_.left_scales.has_value());
    out_.line("enum {{ rows = {}, columns = {}, panels = {}, has_bias = {} }};", schedule_.rows,
              schedule_.columns, matmul_.panels.size(), has_bias);
    out_.line("enum {{ left_is_depth_major = {}, right_is_depth_major = {} }};",
              matmul_.left.layout.is_depth_major, matmul_.panels[0].right.layout.is_depth_major);
    out_.line("enum {{ stages = {}, multicast = {}, band = {}, shared_bytes = {} }};",
              schedule_.stages, schedule_.multicast, schedule_.band, kernel_.dynamic_shared_bytes);
    if (uses_wgmma_) {
      const RegisterShares& registers = program_.registers;
      out_.line("enum {{ epilogue_threads = {}, launch_registers = {} }};", epilogueThreads(),
                registers.at_launch);
      out_.line(
          "enum {{ producer_registers = {}, consumer_registers = {}, epilogue_registers = {} }};",
          registers.producer, registers.consumer, registers.epilogue);
    }
    out_.close(";");
  }

  void writeCall() {
    out_.line("const Shape::Tasks tasks{};", tasks());
    int tensor_map = 0;
    if (matmul_.gathersRows())
      writeGatheredLeft();
    else
      out_.line("const {} left{};", matrixType("Shape::Left"),
                matrixOf(matmul_.left, tensor_map++));
    out_.open(fmt::format("const Panel<{}, Shape::Result> panels[] =", matrixType("Shape::Right")));
    for (const Panel& panel : matmul_.panels) {
      out_.line("{{{}, {}, {}}},", matrixOf(panel.right, tensor_map++), count(panel.first_column),
                biasOf(panel));
    }
    out_.close(";");
    if (matmul_.left_scales) writeScales();
    out_.line("{}<Shape>::run(tasks, left, panels, {}, epilogue);",
              uses_wgmma_ ? "WgmmaMatmul" : "MmaMatmul",
              matmul_.left_scales ? "scales" : "nullptr");
  }

 private:
  int epilogueThreads() const { return schedule_.epilogue.value().threads(); }
  std::string_view typeOf(int buffer) const { return dtypeName(kernel_.buffers[buffer].dtype); }

  std::string_view tasksType() const {
    if (!matmul_.groups) return "MatmulTasks";
    return matmul_.groups->are_of_rows ? "RowGroupTasks" : "DepthGroupTasks";
  }

  /// The initializer of the tasks.
  std::string tasks() {
    const std::optional<MatmulGroups>& groups = matmul_.groups;
    const std::string tiles = count(program_.column_tiles) + ", " + count(program_.steps);
    if (groups && groups->are_of_rows) {
      return fmt::format("{{{}, {}, {}, {}}}", out_.bufferName(groups->ends), count(groups->count),
                         count(program_.rows), tiles);
    }
    std::string products =
        fmt::format("{{{}, {}, {}}}", count(program_.batches), count(program_.row_tiles), tiles);
    if (!groups) return products;
    return fmt::format("{{{}, {}, {}}}", out_.bufferName(groups->ends),
                       out_.bufferName(groups->order.value()), products);
  }

  void writeScales() {
    out_.open("const BlockScales<Shape> scales =");
    for (const BlockScales& scales : matmul_.allScales()) {
      out_.line("ScaleMatrix{{{}, {}, {}, {}}},", addressOf(scales.buffer, scales.offset),
                count(scales.lines), out_.index(scales.line_stride).text,
                out_.index(scales.step_stride).text);
    }
    out_.close(";");
  }

  void writeGatheredLeft() {
    const MatrixOperand& left = matmul_.left;
    out_.line("const GatheredMatrix<Shape, {}> left{{{}, {}, {}, {}}};",
              uses_wgmma_ ? "warpgroup_threads" : "mma_matmul_threads",
              addressOf(left.buffer, left.layout.offset),
              out_.bufferName(matmul_.groups.value().picked_rows.value()), count(program_.depth),
              out_.index(left.layout.stride).text);
  }

  std::string matrixType(std::string_view element) const {
    return uses_wgmma_ ? "TmaMatrix" : fmt::format("StridedMatrix<{}>", element);
  }

  std::string count(Quantity number) {
    const std::string text = out_.index(number).text;
    return number.dynamic ? "i32(" + text + ")" : text;
  }

  std::string addressOf(int buffer, Quantity offset) {
    const std::string& name = out_.bufferName(buffer);
    return offset == 0 ? name : name + " + " + out_.index(offset).text;
  }

  std::string matrixOf(const MatrixOperand& operand, int tensor_map) {
    const OperandLayout& layout = operand.layout;
    if (uses_wgmma_) {
      return fmt::format("{{&{}, {}}}", out_.parameterName(Parameter::Kind::TensorMap, tensor_map),
                         layout.batch_stride != 0);
    }
    return fmt::format("{{{}, {}, {}, {}, {}}}", addressOf(operand.buffer, layout.offset),
                       count(layout.width), count(program_.depth), out_.index(layout.stride).text,
                       out_.index(layout.batch_stride).text);
  }

  std::string biasOf(const Panel& panel) {
    if (!panel.bias) return "nullptr, 0";
    return addressOf(*panel.bias, panel.bias_offset) + ", " + count(panel.right.layout.width);
  }

  const Kernel& kernel_;
  const MatmulProgram& program_;
  const TileSchedule& schedule_;
  const FusedMatmul& matmul_;
  bool uses_wgmma_;
  SourceWriter& out_;
};

}  // namespace

void emitMatmulProgram(const Kernel& kernel, SourceWriter& out,
                       llvm::function_ref<void()> write_body) {
  MatmulWriter writer(kernel, out);
  writer.writeEpilogue(write_body);
  out.blankLine();
  writer.writeShape();
  writer.writeCall();
}

}  // namespace fusewright
