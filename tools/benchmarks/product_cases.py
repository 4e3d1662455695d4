"""Holds matrix products with the ops that surround them in real models."""

import dataclasses
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from workload import Input, Rows, Workload, integers, normal


@dataclasses.dataclass(frozen=True)
class ProductCase:
    work: Workload
    # This computes the products alone, from the same inputs.
    bare: Callable[..., object]


def weight(outputs: int, inputs: int) -> Input:
    """Its scale keeps a layer's results as large as its inputs."""
    return dataclasses.replace(normal(outputs, inputs), scale=inputs**-0.5)


def tokens(count: int, *shape: int) -> Input:
    return normal(Rows(count), *shape)


def linear(x: Tensor, w: Tensor, *_: Tensor) -> Tensor:
    return F.linear(x, w)


def weight_gradient(dy: Tensor, x: Tensor) -> Tensor:
    return dy.t() @ x


def input_gradient(dy: Tensor, w: Tensor, *_: Tensor) -> Tensor:
    return dy @ w


def odd_vocabulary(x: Tensor, padded: Tensor) -> Tensor:
    return F.linear(x, padded[:50257])


def bias_gelu(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, w, bias))


def residual_layer_norm(x: Tensor, w: Tensor, bias: Tensor, h: Tensor, *affine: Tensor) -> Tensor:
    return F.layer_norm(F.linear(x, w, bias) + h, h.shape[-1:], *affine)


def swiglu(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def two_linears(x: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    return F.linear(x, gate), F.linear(x, up)


def swiglu_backward(dy: Tensor, w: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    dh = F.linear(dy, w)
    return torch.ops.aten.silu_backward(dh * up, gate), dh * F.silu(gate)


def gelu_backward_bias_gradient(dy: Tensor, w: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    dz = torch.ops.aten.gelu_backward(dy @ w, z, approximate="tanh")
    return dz, dz.sum(0)


def qkv_rope(x: Tensor, w: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    rotated, values = F.linear(x, w).unflatten(-1, (48, 64)).split((40, 8), 1)
    low, high = rotated.chunk(2, -1)
    return rotated * cos + torch.cat((-high, low), -1) * sin, values.contiguous()


def head_norm(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
    return F.rms_norm(F.linear(x, w).unflatten(-1, (-1, 128)), (128,), scale)


def to_fp8_groups(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    groups = F.linear(x, w).float().unflatten(-1, (-1, 128))
    scales = groups.abs().amax(-1, keepdim=True) / 448
    return (groups / scales).to(torch.float8_e4m3fn), scales


def relu_transposed(x: Tensor, w: Tensor) -> Tensor:
    return F.linear(x, w).relu().t().contiguous()


def token_log_probabilities(x: Tensor, w: Tensor, ids: Tensor) -> Tensor:
    return F.linear(x, w).float().log_softmax(-1).gather(-1, ids)


def nearest_centroid(x: Tensor, centres: Tensor) -> Tensor:
    return (centres.float().square().sum(-1) - 2 * F.linear(x, centres)).amin(-1)


def fp8_scaled_silu(x: Tensor, w: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return F.silu(torch._scaled_mm(x, w.t(), rows, columns, out_dtype=torch.bfloat16))


def fp8_with_one_scale(x: Tensor, w: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return torch._scaled_mm(x, w.t(), rows[0, 0], columns[0, 0], out_dtype=torch.bfloat16)


def grouped_rows(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    return F.grouped_mm(x, w.mT, offs=ends)


def in_even_groups(x: Tensor, w: Tensor, *_: Tensor) -> Tensor:
    return x.unflatten(0, (len(w), -1)) @ w.mT


def grouped_gate(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    gate, up = grouped_rows(x, w, ends).chunk(2, -1)
    return F.silu(gate) * up


def grouped_weight_gradient(dy: Tensor, x: Tensor, ends: Tensor) -> Tensor:
    return F.grouped_mm(dy.t(), x, offs=ends)


def even_weight_gradients(dy: Tensor, x: Tensor, ends: Tensor) -> Tensor:
    return dy.unflatten(0, (len(ends), -1)).mT @ x.unflatten(0, (len(ends), -1))


class Ends(Input):
    """The ends of groups of random sizes, which are multiples of 8 and together fill `bound`."""

    def make(self, device: str, shrink: int) -> Tensor:
        shares = torch.rand(self.shape, device=device).cumsum(0)
        return (shares / shares[-1] * (self.bound or 0) / shrink / 8).round().to(self.dtype) * 8


def grouped(
    function: Callable[..., object], *inputs: Input, bare: Callable[..., object]
) -> ProductCase:
    ends = Ends((64,), torch.int32, bound=inputs[0].shape[0])
    return ProductCase(Workload("grouped", function.__name__, function, (*inputs, ends)), bare)


def plain(
    name: str, function: Callable[..., object], *inputs: Input, bare: Callable[..., object] = linear
) -> ProductCase:
    return ProductCase(Workload("plain", name, function, inputs), bare)


def fused(
    function: Callable[..., object], *inputs: Input, bare: Callable[..., object] = linear
) -> ProductCase:
    return ProductCase(Workload("epilogue", function.__name__, function, inputs), bare)


FP8 = torch.float8_e4m3fn
CASES = [
    plain("square_4k", linear, tokens(4096, 4096), weight(4096, 4096)),
    plain(
        "weight_gradient",
        weight_gradient,
        tokens(8192, 8192),
        tokens(8192, 2048),
        bare=weight_gradient,
    ),
    plain("odd_vocabulary", odd_vocabulary, tokens(8192, 768), weight(50264, 768)),
    plain("rows_256", linear, tokens(256, 4096), weight(14336, 4096)),
    fused(bias_gelu, tokens(32768, 768), weight(3072, 768), normal(3072)),
    fused(
        residual_layer_norm,
        *(tokens(32768, 768), weight(768, 768), normal(768)),
        *(tokens(32768, 768), normal(768), normal(768)),
    ),
    fused(swiglu, tokens(8192, 2048), weight(8192, 2048), weight(8192, 2048), bare=two_linears),
    fused(swiglu_backward, tokens(8192, 2048), weight(8192, 2048), *[tokens(8192, 8192)] * 2),
    fused(
        gelu_backward_bias_gradient,
        *(tokens(16384, 768), weight(768, 3072), tokens(16384, 3072)),
        bare=input_gradient,
    ),
    fused(qkv_rope, tokens(8192, 2048), weight(3072, 2048), *[tokens(8192, 1, 64)] * 2),
    fused(head_norm, tokens(8192, 2048), weight(4096, 2048), normal(128)),
    fused(to_fp8_groups, tokens(8192, 2048), weight(4096, 2048)),
    fused(relu_transposed, tokens(8192, 1024), weight(4096, 1024)),
    fused(
        token_log_probabilities,
        *(tokens(4096, 2048), weight(128256, 2048), integers(Rows(4096), 1, below=128256)),
    ),
    fused(nearest_centroid, tokens(131072, 128), normal(8192, 128)),
    fused(
        fp8_scaled_silu,
        *(normal(Rows(8192), 4096, dtype=FP8), normal(14336, 4096, dtype=FP8)),
        *(normal(Rows(8192), 1, dtype=torch.float32), normal(1, 14336, dtype=torch.float32)),
        bare=fp8_with_one_scale,
    ),
    grouped(grouped_rows, tokens(65536, 2048), normal(64, 1536, 2048), bare=in_even_groups),
    grouped(grouped_gate, tokens(65536, 2048), normal(64, 1536, 2048), bare=in_even_groups),
    grouped(
        grouped_weight_gradient,
        *(tokens(65536, 1536), tokens(65536, 2048)),
        bare=even_weight_gradients,
    ),
]
