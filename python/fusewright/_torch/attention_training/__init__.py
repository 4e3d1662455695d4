"""Makes written-out attention train in memory that is linear in the length.

Autograd saves the softmax's weights, which keeps both passes from being fused. Here the forward
pass saves the softmax's statistics instead, and the backward pass computes

    p  = exp(score(q @ k^T) - lse)
    ds = p * (do @ v^T - sum(do * o, -1))

The derivative of the score function, and the products that give dq, dk and dv, stay as autograd
made them. Both passes are then ordinary ops, in which the compiler finds its own patterns.
Where it would fuse only the forward pass, the backward pass repeats the whole softmax instead.

| File | Job |
|---|---|
| `softmax_forms.py` | Before autograd, turns the other ways to write a softmax into the plain one |
| `spellings.py` | Reads the calls in Dynamo's graph, for that |
| `find.py` | Finds each attention in the joint graph, and the gradient of its softmax |
| `forward.py` | Rewrites an attention's forward pass, and makes its weights again |
| `statistics.py` | What the forward pass saves of the softmax, and the weights made from that |
| `dropout.py` | A mask that both passes can compute |
| `backward.py` | Rewrites its backward pass |
| `probe.py` | Asks the compiler which of the rewritten passes it would fuse |
| `saving.py` | Tells the partitioner what to save of the operands, the masks and the output |
| `rewrite.py` | Runs all of that on the joint graph |
| `building.py` | Adds nodes |
"""

from fusewright._torch.attention_training.forward import keep_products_together
from fusewright._torch.attention_training.rewrite import (
    MUST_FUSE,
    NotFusedError,
    recompute_attention_weights,
)
from fusewright._torch.attention_training.softmax_forms import use_plain_softmax

__all__ = [
    "MUST_FUSE",
    "NotFusedError",
    "keep_products_together",
    "recompute_attention_weights",
    "use_plain_softmax",
]
