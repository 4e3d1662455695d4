#include "simplify/view_chain.h"

#include "llvm/ADT/STLExtras.h"
#include "ops/graph_builder.h"

namespace fusewright {
namespace {

bool isSameView(const Node& a, const Node& b) {
  return std::tie(a.kind, a.shape, a.axes, a.extent, a.step) ==
         std::tie(b.kind, b.shape, b.axes, b.extent, b.step);
}

/// The views up to the last slice. Those after it only rearrange the elements that are left.
llvm::ArrayRef<Node> upToLastSlice(llvm::ArrayRef<Node> views) {
  while (!views.empty() && views.back().kind != NodeKind::Slice) views = views.drop_back();
  return views;
}

}  // namespace

ViewChain ViewChain::then(const Node& view) const {
  ViewChain chain = *this;
  Node next = view;
  const Node* last = !empty() && views_.back().kind == view.kind ? &views_.back() : nullptr;
  bool changes_nothing = false;
  if (view.kind == NodeKind::Reshape) {
    if (last != nullptr) chain.views_.pop_back();
    changes_nothing = view.shape == chain.shape();
  } else if (view.kind == NodeKind::Permute && last != nullptr) {
    chain.views_.pop_back();
    for (int& axis : next.axes) axis = last->axes[axis];
    changes_nothing = llvm::is_sorted(next.axes);
  } else if (view.kind == NodeKind::Flip && last != nullptr && last->axes == view.axes) {
    chain.views_.pop_back();
    changes_nothing = true;
  }
  if (!changes_nothing) chain.views_.push_back(std::move(next));
  return chain;
}

Value ViewChain::appliedTo(Value x) const {
  for (const Node& view : views_) x = GraphBuilder::of(x).add(view, {x});
  return x;
}

bool ViewChain::showsAll() const {
  return upToLastSlice(views_).empty();
}

bool ViewChain::contains(const ViewChain& other) const {
  const llvm::ArrayRef<Node> selecting = upToLastSlice(views_);
  return std::ranges::equal(selecting, llvm::ArrayRef(other.views_).take_front(selecting.size()),
                            isSameView);
}

bool ViewChain::operator==(const ViewChain& other) const {
  return start_ == other.start_ && std::ranges::equal(views_, other.views_, isSameView);
}

}  // namespace fusewright
