"""What becomes of `scaled_dot_product_attention`.

| File | Job |
|---|---|
| `choice.py` | The rules for which calls run as the compiler's attention |
| `tracing.py` | Writes a call out before autograd, in place of PyTorch's math kernel |
| `kernels.py` | Puts the compiler's attention in place of a fused kernel, in an inference graph |
| `masks.py` | Takes the masks that are always causal, or hide nothing, from PyTorch's kernels |
| `grouped_heads.py` | Gives PyTorch's kernels the keys and values of grouped heads unrepeated |
"""
