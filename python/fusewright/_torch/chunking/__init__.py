"""Computes a linear layer and its loss in chunks of rows, so that it never holds all its logits.

The pass knows no loss by its formula. It finds the ops that treat each row of a large product by
itself, and repeats those for each chunk as ordinary ops, which the compiler then fuses.

| File | Job |
|---|---|
| `row_ops.py` | Which ops keep rows apart, and what each is for one chunk |
| `region.py` | Finds all such ops around a product |
| `linearity.py` | Proves that the gradients can be made before the upstream gradient is known |
| `loop.py` | Writes the ops of every chunk, and joins their results |
| `rewrite.py` | Decides whether to chunk a product and how, and puts the loops into the graph |
| `widen.py` | Lets the ops of a chunk keep the columns that pad an odd vocabulary |
| `calls.py` | Makes each chunk finish before the next one starts |
"""

from fusewright._torch.chunking.calls import separate_chunks
from fusewright._torch.chunking.rewrite import chunk_losses

__all__ = ["chunk_losses", "separate_chunks"]
