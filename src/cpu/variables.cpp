#include "cpu/variables.h"

#include <map>

#include "cpu/casts.h"
#include "cpu/linker.h"

namespace fusewright::cpu {
namespace {

using Kind = Statement::Kind;

// An f32 sum of this many terms is still within a few parts in a million, whatever they are.
constexpr int64_t max_f32_terms = 512;

/// The state that a statement adds to, or -1.
int updatedState(const Statement& statement) {
  if (statement.kind == Kind::ScanInWarp) return statement.operation.operands[0];
  return statement.kind == Kind::Accumulate || statement.kind == Kind::Merge ? statement.result
                                                                             : -1;
}

/// Whether so many terms go into one f32 that its roundings would add up.
bool needsF64(const Kernel& kernel, const Statement& update, const Variable& state) {
  // The loop along a ragged row is only a bound, and most such rows are short.
  if (update.operation.mask.isIndirect()) return false;
  int64_t terms = 1;
  for (const Loop& loop : kernel.loops) {
    if ((loop.variable->dependencies & update.loops & ~state.loops & ~kernel.lanes) != 0)
      terms *= std::min(loop.count.highest(), max_f32_terms + 1);
  }
  const bool merges_sums = update.kind == Kind::Merge && (state.combiner == Combiner::Welford ||
                                                          state.combiner == Combiner::MaxSumExp);
  return state.dtype == DType::F32 && terms > max_f32_terms &&
         (state.combiner == Combiner::Sum || merges_sums);
}

/// An array holds a mask as bytes, since chips store single bits slowly.
Type arrayType(const Slot& part) {
  return part.type == boolean ? u8 : part.type;
}

}  // namespace

Variables::Variables(Code& code, const Kernel& kernel, const Indices& indices,
                     llvm::ArrayRef<Region> regions)
    : code_(code), kernel_(kernel), indices_(indices), homes_(kernel.variables.size()) {
  addHomes();
  addArrays(regions);
}

void Variables::addHomes() {
  std::vector<bool> is_wide(homes_.size());
  std::vector<Dependencies> loops;
  for (const Variable& variable : kernel_.variables) loops.push_back(variable.loops);
  for (const Statement& statement : kernel_.statements) {
    if (const Operation& constant = statement.operation; does(statement, Operation::Kind::Constant))
      homes_[statement.result].constant = literal(code_, constant.value, constant.dtype);
    const int state = updatedState(statement);
    if (state < 0) continue;
    if (needsF64(kernel_, statement, kernel_.variables[state])) is_wide[state] = true;
    if (statement.kind == Kind::ScanInWarp) continue;
    loops[state] |= statement.loops | loops[statement.operation.operands[0]];
  }
  for (auto [id, variable, home] : llvm::enumerate(kernel_.variables, homes_)) {
    const int lanes = indices_.hasLanes(loops[id]) ? indices_.lanes() : 1;
    if (!variable.combiner) {
      home.parts = {code_.local(
          variable.is_index ? Type::signedOf(kernel_.index_bits) : registerType(variable.dtype),
          lanes)};
      continue;
    }
    for (const Type type : home.combining.emplace(variable, is_wide[id]).partTypes())
      home.parts.push_back(code_.local(type, lanes));
  }
}

void Variables::addArrays(llvm::ArrayRef<Region> regions) {
  llvm::SmallSetVector<int, 16> in_arrays;
  for (const Region& region : regions) in_arrays.set_union(region.live_out);
  in_arrays.remove_if([&](int id) { return tileLoops(kernel_, kernel_.variables[id].loops) == 0; });
  if (in_arrays.empty()) return;

  // Arrays of one size lie side by side, so that an array's offset is one product. If each offset
  // were the sum of the one before and a size, LLVM's loop analysis would take far more than linear
  // time.
  using ArraySize = std::pair<Dependencies, int>;
  std::map<ArraySize, std::vector<Vector*>> by_size;
  for (const int id : in_arrays) {
    Home& home = homes_[id];
    home.arrays.assign(home.parts.size(), Vector(0));
    const Dependencies loops = tileLoops(kernel_, kernel_.variables[id].loops);
    for (auto [part, array] : llvm::zip_equal(home.parts, home.arrays))
      by_size[{loops, part.lanes * arrayType(part).bytes()}].push_back(&array);
  }

  Vector end = code_.constant(i64, 0);
  for (const auto& [size, arrays] : by_size) {
    const auto [loops, element_bytes] = size;
    Vector bytes = code_.constant(i64, element_bytes);
    for (const Loop& loop : kernel_.loops) {
      if ((loop.variable->dependencies & loops) != 0) bytes = bytes * indices_.number(loop.count);
    }
    // The gap keeps equally long arrays from competing for the same sets of the cache.
    const Vector stride = (bytes + 4 * cache_line) & -cache_line;
    for (const auto& [number, array] : llvm::enumerate(arrays))
      *array = end + stride * static_cast<int64_t>(number);
    end = end + stride * static_cast<int64_t>(arrays.size());
  }
  const Vector scratch = code_.call(scratch_function, pointer, end);
  for (const int id : in_arrays) {
    for (Vector& array : homes_[id].arrays) array = scratch.plusBytes(array);
  }
}

Vectors Variables::parts(int variable) const {
  if (const std::optional<Vector>& constant = homes_[variable].constant) return {*constant};
  return Vectors(llvm::map_range(homes_[variable].parts, std::mem_fn(&Slot::get)));
}

void Variables::set(int variable, llvm::ArrayRef<Vector> parts) const {
  for (const auto& [slot, part] : llvm::zip_equal(homes_[variable].parts, parts))
    slot.set(part.isLiteral() ? part : part.to(slot.type));
}

bool Variables::spreadsRow(int state) const {
  return homes_[state].parts[0].lanes > 1 && !indices_.hasLanes(kernel_.variables[state].loops);
}

Slot Variables::element(int variable, size_t part) const {
  Vector number = code_.constant(i64, 0);
  for (const Loop& loop : kernel_.loops) {
    if ((loop.variable->dependencies & tileLoops(kernel_, kernel_.variables[variable].loops)) != 0)
      number = number * indices_.number(loop.count) + indices_.get(*loop.variable);
  }
  const Slot& slot = homes_[variable].parts[part];
  const Type type = arrayType(slot);
  return {homes_[variable].arrays[part].plusBytes(number * (slot.lanes * type.bytes())), type,
          slot.lanes};
}

void Variables::fetch(int variable) const {
  const Home& home = homes_[variable];
  for (size_t part = 0; part < home.arrays.size(); ++part)
    home.parts[part].set(element(variable, part).get().to(home.parts[part].type));
}

void Variables::keep(int variable) const {
  const Home& home = homes_[variable];
  for (size_t part = 0; part < home.arrays.size(); ++part)
    element(variable, part).set(home.parts[part].get().to(arrayType(home.parts[part])));
}

}  // namespace fusewright::cpu
