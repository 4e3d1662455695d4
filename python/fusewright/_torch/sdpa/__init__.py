"""What becomes of `scaled_dot_product_attention`.

| File | Job |
|---|---|
| `choice.py` | The rules for which calls run as the compiler's attention |
| `tracing.py` | Writes a call out before autograd, in training or in place of the math kernel |
| `kernels.py` | Puts the compiler's attention in place of a fused kernel, in an inference graph |
| `masks.py` | Takes the masks that are always causal, or hide nothing, from PyTorch's kernels |
| `mask_values.py` | Finds out if a mask is one of those |
| `grouped_heads.py` | Gives PyTorch's kernels the keys and values of grouped heads unrepeated |
"""
