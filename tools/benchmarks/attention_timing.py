"""Checks and times attention under PyTorch's own kernels and under torch.compile backends."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from attention_cases import Case, causal, positions, written_out
from checks import as_list, describe, mismatch
from runners import compiled
from timing import kernel_microseconds, queued_microseconds
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
Step = Callable[..., Tensor | list[Tensor]]
# The backward pass has five products where the forward pass has two.
TRAINING_WORK = 3.5
SDPA_KERNELS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}


@dataclasses.dataclass
class Result:
    """This is the measurement of one case under one runner. It has no figures if that failed."""

    case: str
    runner: str
    microseconds: float | None = None
    teraflops: float | None = None
    gigabytes_per_second: float | None = None
    fault: str = ""


def with_sdpa_kernel(case: Case, kernel: SDPBackend) -> Attention:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(kernel):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=case.visible is causal, enable_gqa=True
            )

    return attend


def with_flex_attention(case: Case, device: str) -> Attention:
    visible, score = case.visible, case.score
    block_mask = None
    if visible:
        block_mask = create_block_mask(
            lambda batch, head, query, key: visible(query, key),
            B=None,
            H=None,
            Q_LEN=case.queries,
            KV_LEN=case.keys,
            device=device,
        )
    score_mod = (lambda s, batch, head, query, key: score(s, head, query, key)) if score else None

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return flex_attention(q, k, v, score_mod, block_mask, enable_gqa=True)

    return compiled("inductor", attend)


def implementation(runner: str, case: Case, device: str) -> Attention | None:
    """Returns the runner's attention for this case, or None if it cannot express the variant."""
    torch._dynamo.reset()
    if runner in SDPA_KERNELS:
        is_plain = case.visible in (None, causal) and case.score is None
        return with_sdpa_kernel(case, SDPA_KERNELS[runner]) if is_plain else None
    if runner == "flex":
        return with_flex_attention(case, device)
    return compiled(runner, lambda q, k, v: written_out(case, q, k, v))


def with_gradients(attend: Attention) -> Step:
    def train(q: Tensor, k: Tensor, v: Tensor, upstream: Tensor) -> list[Tensor]:
        with torch.enable_grad():
            q, k, v = (x.detach().requires_grad_() for x in (q, k, v))
            result = attend(q, k, v)
            return [result.detach(), *torch.autograd.grad(result, (q, k, v), upstream)]

    return train


def reference(step: Step, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Computes the results in f32, one sequence at a time so that its scores fit in memory."""
    sequences = zip(*(x.split(1) for x in inputs), strict=True)
    results = [as_list(step(*(x.float() for x in sequence))) for sequence in sequences]
    return [torch.cat(parts).to(inputs[0].dtype) for parts in zip(*results, strict=True)]


def visible_share(case: Case, device: str) -> float:
    return float(case.visible(*positions(case, device)).float().mean()) if case.visible else 1


def measure(
    case: Case, runners: Sequence[str], device: str, dtype: torch.dtype, backward: bool
) -> Iterator[Result]:
    q = torch.randn(case.batch, case.heads, case.queries, case.size, dtype=dtype, device=device)
    k = torch.randn(case.batch, case.key_heads, case.keys, case.size, dtype=dtype, device=device)
    v = torch.randn_like(k)
    inputs = (q, k, v, torch.randn_like(q)) if backward else (q, k, v)

    def step_of(attend: Attention) -> Step:
        return with_gradients(attend) if backward else attend

    want = reference(step_of(functools.partial(written_out, case)), inputs)
    # Each of the two products multiplies and adds once for every channel of a visible score.
    operations = 4 * q.numel() * case.keys * visible_share(case, device)
    operations *= TRAINING_WORK if backward else 1
    moved_bytes = q.nbytes + k.nbytes + v.nbytes + want[0].nbytes

    for runner in runners:
        result = Result(case.name, runner)
        try:
            attend = implementation(runner, case, device)
            if attend is None:
                continue
            step = step_of(attend)
            result.fault = mismatch(as_list(step(*inputs)), want)
            if not result.fault:
                if backward and device == "cuda":
                    microseconds = queued_microseconds(step, inputs)
                else:
                    microseconds = kernel_microseconds(step, [inputs], device)
                result.microseconds = microseconds
                result.teraflops = operations / microseconds / 1e6
                result.gigabytes_per_second = moved_bytes / microseconds / 1e3
        except Exception as error:
            # One failing case must not cost the whole run.
            result.fault = describe(error)
        yield result
