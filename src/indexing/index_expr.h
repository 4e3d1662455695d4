// Integer expressions that know their range and a divisor.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <unordered_map>

#include "indexing/quantity.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/SmallVector.h"

namespace fusewright {

struct Atom;
class AtomPool;

/// What an expression varies with: a bit for each axis of an iteration space or, after lowering,
/// for each loop of a kernel.
using Dependencies = uint64_t;

inline Dependencies bit(int number) {
  return Dependencies{1} << number;
}

/// A constant plus multiples of atoms.
class IndexExpr {
 public:
  struct Term {
    const Atom* atom;
    Quantity factor;
    bool operator==(const Term&) const = default;
  };

  IndexExpr(Quantity constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  IndexExpr(int64_t constant) : constant_(constant) {}       // NOLINT(google-explicit-constructor)
  explicit IndexExpr(const Atom& atom);

  /// They are sorted by the ids of their atoms, so that equal expressions have equal terms.
  llvm::ArrayRef<Term> terms() const { return terms_; }
  Quantity constant() const { return constant_; }
  /// The atom's own factor, which does not count its uses inside other atoms.
  Quantity factorOf(const Atom& atom) const;

  // Its bounds within one call, as functions of the sizes.
  Quantity least() const;
  Quantity most() const;
  // Its bounds over all calls.
  int64_t min() const { return least().lowest(); }
  int64_t max() const { return most().highest(); }
  /// Every value is a multiple of this; 0 if the expression is 0.
  int64_t divisor() const;
  /// Bounds the absolute value of every step in computing the expression.
  Quantity magnitude() const;
  Dependencies dependencies() const;
  /// Whether it uses an index that is read from memory.
  bool isIndirect() const;

  IndexExpr& operator+=(const IndexExpr& other);
  friend IndexExpr operator+(IndexExpr a, const IndexExpr& b) { return a += b; }
  friend IndexExpr operator-(IndexExpr a, const IndexExpr& b) { return a += b * -1; }
  friend IndexExpr operator*(IndexExpr a, Quantity factor);
  bool operator==(const IndexExpr&) const = default;
  friend llvm::hash_code hash_value(const IndexExpr& expr);

 private:
  llvm::SmallVector<Term, 3> terms_;
  Quantity constant_;
};

/// A variable, or a division that could not be simplified. Equal atoms are one object.
struct Atom {
  enum class Kind : uint8_t { Variable, Quotient, Remainder };
  Kind kind = Kind::Variable;
  Quantity min;
  Quantity max;
  Dependencies dependencies = 0;

  /// A variable's name in generated code.
  std::string name;
  /// For a variable that is read from memory: the operation that holds it.
  int source = -1;

  /// For a division. The dividend is never negative, so that the division can be unsigned.
  IndexExpr dividend;
  Quantity denominator;

  /// Whether it depends on an index that is read from memory.
  bool indirect = false;
  int id = 0;
  AtomPool* pool = nullptr;

  /// For the variable of a loop over a vector's lanes: the number of those.
  int lanes() const { return static_cast<int>(max.fixed()) + 1; }
};

/// Owns atoms. It must outlive the expressions that use them.
class AtomPool {
 public:
  AtomPool() = default;
  AtomPool(const AtomPool&) = delete;
  AtomPool& operator=(const AtomPool&) = delete;

  /// A new variable, which runs from 0 to count - 1.
  const Atom& variable(std::string name, Quantity count, Dependencies dependencies);
  /// The result of operation `source`: an index below `count` or, unless it `is_proven`, -1 for
  /// none.
  const Atom& loaded(int source, Quantity count, Dependencies dependencies, bool is_proven = false);
  const Atom& division(Atom::Kind kind, const IndexExpr& dividend, Quantity denominator);

  const std::deque<Atom>& atoms() const { return atoms_; }

 private:
  const Atom& add(Atom atom);

  std::deque<Atom> atoms_;
  std::unordered_multimap<size_t, const Atom*> divisions_;
};

/// Division that rounds toward minus infinity, by a positive number.
IndexExpr operator/(const IndexExpr& dividend, Quantity denominator);
IndexExpr operator%(const IndexExpr& dividend, Quantity denominator);

/// Rejoins a quotient and its remainder: `x / 8 * 8 + x % 8` becomes `x`.
IndexExpr recombine(IndexExpr expr);

/// Visits each division in `expr`, at any depth, that is not yet in `seen`: inner ones first.
void forEachDivision(const IndexExpr& expr, llvm::SmallPtrSetImpl<const Atom*>& seen,
                     llvm::function_ref<void(const Atom&)> visit);

/// Replaces variables, and simplifies again. Variables that were not set stay.
class Substitution {
 public:
  void set(const Atom& variable, IndexExpr value);
  IndexExpr operator()(const IndexExpr& expr);

 private:
  IndexExpr valueOf(const Atom& atom);

  llvm::SmallDenseMap<const Atom*, IndexExpr, 4> variables_;
  llvm::SmallDenseMap<const Atom*, IndexExpr, 4> divisions_;
};

/// The largest power of two, up to the power of two `limit`, that `offset` is a multiple of.
int alignmentOf(const IndexExpr& offset, int limit);

/// The width of the widest aligned access that covers consecutive values of `variable`, in a buffer
/// that is aligned to `limit` elements. It is a power of two, and at most `limit`.
int contiguousWidth(const IndexExpr& offset, const Atom& variable, int limit);

}  // namespace fusewright
