"""Makes written-out attention train in memory that is linear in the length.

Autograd saves the softmax's weights, which keeps both passes from being fused. Here the forward
pass saves the softmax's statistics instead, and the backward pass computes

    p  = exp(score(q @ k^T) - lse)
    ds = p * (do @ v^T - sum(do * o, -1))

The derivative of the score function, and the products that give dq, dk and dv, stay as autograd
made them. Both passes are then ordinary ops, in which the compiler finds its own patterns.

| File | Job |
|---|---|
| `find.py` | Finds each attention in the joint graph, and the gradient of its softmax |
| `probe.py` | Asks the compiler which of them it would fuse |
| `statistics.py` | What the forward pass saves of the softmax, and the weights made from that |
| `saving.py` | Tells the partitioner what to save of the operands, the masks and the output |
| `rewrite.py` | Puts all of that into the graph |
"""

from fusewright._torch.attention_training.rewrite import recompute_attention_weights

__all__ = ["recompute_attention_weights"]
