"""Holds the workloads of memory_bound.py: memory-bound fusions, as a PyTorch user writes them.

The decorator of each gives its family and its inputs, which are `bf16` unless they say otherwise.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from workload import Rows, Workload, integers, normal, registering_in

F32 = torch.float32
FP8 = torch.float8_e4m3fn
LARGEST_FP8 = 448

WORKLOADS: list[Workload] = []
workload = registering_in(WORKLOADS)


def rms_norm_in_f32(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight.float()


def rows_to_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    """Quantizes each row with a scale of its own, and returns the values and the scales."""
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-8) / LARGEST_FP8
    return (x / scale).clamp(-LARGEST_FP8, LARGEST_FP8).to(FP8), scale


# Pointwise


@workload("pointwise", normal(Rows(16384), 4096), normal(4096))
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias, approximate="tanh")


@workload("pointwise", normal(Rows(8192), 2 * 14336))
def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


@workload("pointwise", *[normal(Rows(1 << 25), dtype=F32)] * 4)
def adamw(weight: Tensor, grad: Tensor, m: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    m = 0.9 * m + 0.1 * grad
    v = 0.95 * v.abs() + 0.05 * grad * grad
    return weight * 0.999 - 1e-3 * m / (v.sqrt() + 1e-8), m, v


@workload(
    "pointwise",
    normal(4, Rows(4096), 32, 128).permute(0, 2, 1, 3),
    normal(Rows(4096), 128),
    normal(Rows(4096), 128),
)
def rope(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = q.chunk(2, -1)
    return q * cos + torch.cat((-high, low), -1) * sin


@workload(
    "pointwise", normal(Rows(16384), 4096), normal(4096), normal(Rows(16384), 4096), is_random=True
)
def bias_dropout_residual(x: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
    return F.dropout(x + bias, 0.1, training=True) + residual


@workload("pointwise", normal(Rows(16384), 4100))
def shifted_difference(x: Tensor) -> Tensor:
    return x[:, 1:] - x[:, :-1]


def embedding_read_bytes(table: Tensor, ids: Tensor, positions: Tensor) -> int:
    """Counts each id, and the row of the table that it selects."""
    return int(ids.nbytes + ids.numel() * table[0].nbytes)


@workload(
    "pointwise",
    normal(50257, 1024),
    integers(Rows(64), 1024, below=50257),
    normal(1024, 1024),
    read_bytes=embedding_read_bytes,
)
def embedding(table: Tensor, ids: Tensor, positions: Tensor) -> Tensor:
    return F.embedding(ids, table) + positions


# Transposes


@workload("transpose", normal(Rows(8192), 8192), normal(8192, Rows(8192)))
def add_transposed(a: Tensor, b: Tensor) -> Tensor:
    return (a + b.t()).contiguous()


@workload("transpose", normal(Rows(64), 256, 56, 56))
def relu_to_nhwc(x: Tensor) -> Tensor:
    return x.relu().permute(0, 2, 3, 1).contiguous()


@workload(
    "transpose",
    integers(Rows(512), 224, 224, 3, below=256, dtype=torch.uint8),
    normal(3, 1, 1, dtype=F32),
    normal(3, 1, 1, dtype=F32),
)
def normalize_images(x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    pixels = x.permute(0, 3, 1, 2).float() / 255
    return ((pixels - mean) * scale).to(torch.float16).contiguous()


@workload("transpose", normal(Rows(16384), 8192))
def fp8_cast_transpose_amax(x: Tensor) -> tuple[Tensor, ...]:
    quantized = (x.float() * 16).to(FP8)
    return quantized, quantized.t().contiguous(), x.abs().amax()


# Reductions


@workload("reduction", normal(Rows(1 << 27), dtype=F32))
def l2_norm(x: Tensor) -> Tensor:
    return x.square().sum().sqrt()


@workload("reduction", normal(Rows(32768), 4096))
def column_sum(x: Tensor) -> Tensor:
    return x.sum(0)


@workload("reduction", normal(Rows(1 << 22), 24, dtype=F32))
def short_row_sum(x: Tensor) -> Tensor:
    return x.sum(1)


@workload("reduction", normal(Rows(512), 128256, dtype=F32))
def argmax_logits(x: Tensor) -> Tensor:
    return x.argmax(-1)


@workload("reduction", normal(Rows(16384), 4096), normal(Rows(16384), 4096), normal(4096))
def bias_gelu_backward(dy: Tensor, x: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    dx = torch.ops.aten.gelu_backward(dy, x + bias, approximate="tanh")
    return dx, dx.sum(0)


# Normalizations


@workload("normalization", normal(Rows(32768), 4096), normal(4096))
def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return rms_norm_in_f32(x, weight).to(x.dtype)


@workload("normalization", normal(Rows(16384), 7168), normal(Rows(16384), 7168), normal(7168))
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    total = x + residual
    return rms_norm(total, weight), total


@workload("normalization", normal(Rows(131072), 768), normal(768), normal(768))
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias)


@workload("normalization", normal(Rows(32768), 4096))
def softmax_4k(x: Tensor) -> Tensor:
    return x.softmax(-1)


@workload("normalization", normal(Rows(1024), 131072))
def softmax_128k(x: Tensor) -> Tensor:
    return x.softmax(-1)


@workload("normalization", normal(Rows(2048), 50257))
def log_softmax_50257(x: Tensor) -> Tensor:
    return x.log_softmax(-1)


@workload("normalization", normal(Rows(128), 1024, 1024), normal(1024, 1024))
def masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    return (x * 0.125 + mask).softmax(-1)


@workload("normalization", normal(Rows(2048), 128256), integers(Rows(2048), below=128256))
def cross_entropy_with_grad(x: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    log_p = x.float().log_softmax(-1)
    is_target = torch.arange(x.shape[1], device=x.device) == target[:, None]
    loss = -log_p.gather(1, target[:, None])
    return loss, (log_p.exp() - is_target.float()).to(x.dtype)


@workload("normalization", normal(Rows(32768), 4096), normal(4096))
def rms_norm_to_fp8(x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    return rows_to_fp8(rms_norm_in_f32(x, weight))


@workload("normalization", normal(Rows(16384), 2 * 7168))
def swiglu_to_fp8_groups(x: Tensor) -> tuple[Tensor, ...]:
    return rows_to_fp8(swiglu(x.float()).unflatten(-1, (-1, 128)))


# Several reductions over different axes


def layer_norm_input_grad(x_hat: Tensor, dx_hat: Tensor, rstd: Tensor) -> Tensor:
    """Returns the gradient of x, from the normalized x and the gradient of that."""
    centered = dx_hat - dx_hat.mean(-1, keepdim=True)
    return rstd * (centered - x_hat * (dx_hat * x_hat).mean(-1, keepdim=True))


@workload(
    "multi-axis",
    normal(Rows(32768), 4096),
    normal(Rows(32768), 4096),
    normal(4096),
    normal(Rows(32768), 1, dtype=F32),
    normal(Rows(32768), 1, dtype=F32),
)
def layer_norm_backward(
    dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor
) -> tuple[Tensor, ...]:
    x_hat = (x.float() - mean) * rstd
    dx = layer_norm_input_grad(x_hat, dy.float() * weight.float(), rstd)
    return dx.to(x.dtype), (dy.float() * x_hat).sum(0), dy.float().sum(0)


@workload(
    "multi-axis",
    normal(Rows(16384), 8192),
    normal(Rows(16384), 8192),
    normal(8192),
    normal(Rows(16384), 1, dtype=F32),
)
def rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, rstd: Tensor) -> tuple[Tensor, ...]:
    x_hat = x.float() * rstd
    dx_hat = dy.float() * weight.float()
    dx = rstd * (dx_hat - x_hat * (dx_hat * x_hat).mean(-1, keepdim=True))
    return dx.to(x.dtype), (dy.float() * x_hat).sum(0)


@workload("multi-axis", normal(Rows(64), 512, 28, 28), normal(512), normal(512))
def batch_norm_relu_nchw(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, weight, bias, training=True).relu()


@workload("multi-axis", normal(Rows(64), 28, 28, 512).permute(0, 3, 1, 2), normal(512), normal(512))
def batch_norm_relu_nhwc(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return batch_norm_relu_nchw(x, weight, bias)


@workload("multi-axis", normal(Rows(32), 64 * 64, 32, 10), normal(32, 10), normal(32, 10))
def group_norm_silu_nhwc(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x.float(), (1, 3), correction=0, keepdim=True)
    x_hat = (x - mean) * torch.rsqrt(variance + 1e-5)
    return F.silu(x_hat * weight + bias).to(x.dtype)


@workload("multi-axis", normal(Rows(16384), 7168), normal(7168))
def rms_norm_to_fp8_groups(x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    return rows_to_fp8(rms_norm_in_f32(x, weight).unflatten(-1, (-1, 128)))


# The sizes of decoding, where latency decides


@workload("latency", normal(8, 4096), normal(8, 4096), normal(4096))
def decode_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    return add_rms_norm(x, residual, weight)


@workload("latency", normal(4, 128256, dtype=F32))
def decode_softmax(x: Tensor) -> Tensor:
    return (x / 0.7).softmax(-1)


@workload("latency", normal(16, 32, 128), normal(128), normal(16, 1, 128), normal(16, 1, 128))
def decode_qk_norm_rope(q: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rope(rms_norm(q, weight), cos, sin)
