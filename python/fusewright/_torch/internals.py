"""Every private name of PyTorch that the package uses, so that a new release is checked here alone.

Other modules use only PyTorch's public API, and aten ops by their schema names. A test holds them
to that.
"""

import contextlib
import functools
import pkgutil
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd import forward_ad

# Each is imported when it is first asked for, since a call of `jit` must not wait for Dynamo.
_PLACES = {
    # Dynamo
    "CallMethodItemSource": "torch._dynamo.source:CallMethodItemSource",
    "TensorifyState": "torch._dynamo.symbolic_convert:TensorifyState",
    "TracingContext": "torch._guards:TracingContext",
    "TransformGetItemToIndex": (
        "torch._dynamo._trace_wrapped_higher_order_op:TransformGetItemToIndex"
    ),
    "dynamo_config": "torch._dynamo.config",
    "get_external_object_by_index": (
        "torch._dynamo.graph_bytecode_inputs:get_external_object_by_index"
    ),
    "tracing": "torch._guards:tracing",
    # AOTAutograd
    "GradAOTOutput": "torch._functorch._aot_autograd.descriptors:GradAOTOutput",
    "InputAliasInfo": "torch._functorch._aot_autograd.schemas:InputAliasInfo",
    "OutputType": "torch._functorch._aot_autograd.schemas:OutputType",
    "PlainAOTInput": "torch._functorch._aot_autograd.descriptors:PlainAOTInput",
    "SavedForBackwardsAOTOutput": (
        "torch._functorch._aot_autograd.descriptors:SavedForBackwardsAOTOutput"
    ),
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "min_cut_rematerialization_partition": (
        "torch._functorch.partitioners:min_cut_rematerialization_partition"
    ),
    # AOTAutograd's cache
    "AOTAutogradCache": "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCache",
    "BundledAOTAutogradSerializableCallable": (
        "torch._dynamo.aot_compile_types:BundledAOTAutogradSerializableCallable"
    ),
    "BypassAOTAutogradCache": (
        "torch._functorch._aot_autograd.autograd_cache:BypassAOTAutogradCache"
    ),
    "InductorCache": "torch._inductor.codecache:CacheBase",
    "OutputCode": "torch._inductor.output_code:OutputCode",
    "SerializableAOTDispatchCompiler": (
        "torch._functorch._aot_autograd.schemas:SerializableAOTDispatchCompiler"
    ),
    "aot_config": "torch._functorch.config",
    "autograd_cache": "torch._functorch._aot_autograd.autograd_cache",
    "cache_entry_name": "torch._inductor.codecache:sha256_hash",
    # Inductor's options
    "inductor_config": "torch._inductor.config",
    "list_mode_options": "torch._inductor:list_mode_options",
    # Ops
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "OpOverload": "torch._ops:OpOverload",
    "OpOverloadPacket": "torch._ops:OpOverloadPacket",
    # Decompositions
    "core_aten_decompositions": "torch._decomp:core_aten_decompositions",
    "get_decompositions": "torch._decomp:get_decompositions",
    "is_integer_dtype": "torch._prims_common:is_integer_dtype",
    "suggest_memory_format": "torch._prims_common:suggest_memory_format",
    "upsample_compute_output_size": "torch._decomp.decompositions:upsample_compute_output_size",
    # Fake tensors and symbolic sizes
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "FunctionalTensor": "torch._subclasses.functional_tensor:FunctionalTensor",
    "PythonPrinter": "torch.utils._sympy.printers:PythonPrinter",
    "dispatch_modes_disabled": "torch.utils._python_dispatch:_disable_current_modes",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "sympy_functions": "torch.utils._sympy.functions",
    "to_fake_tensor": "torch._dynamo.utils:to_fake_tensor",
    "unset_fake_temporarily": "torch._subclasses.fake_tensor:unset_fake_temporarily",
    # Nested containers
    "pytree": "torch.utils._pytree",
}


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(name)
    return pkgutil.resolve_name(_PLACES[name])


# Tensors

_guards = torch._C._dynamo.guards
# These skip the dispatcher. They take a shape, strides and a dtype, and use the current GPU.
empty_strided_cpu = _guards._empty_strided_cpu
empty_strided_cuda = _guards._empty_strided_cuda
# Gives another tensor on the same storage, with a shape, strides and a further offset.
reinterpret = _guards._reinterpret_tensor
is_zero_tensor = torch.Tensor._is_zerotensor
copy_each = torch._foreach_copy_
# Gives a number that identifies a tensor's storage. It is quicker than `untyped_storage`.
storage_address = torch._C._storage_address  # type: ignore[attr-defined, unused-ignore]


def overlapping_tensors(tensors: list[torch.Tensor]) -> set[int]:
    """The positions of those that AOTAutograd takes to overlap another. They share one storage."""
    is_symbolic = any(isinstance(x.numel() + x.storage_offset(), torch.SymInt) for x in tensors)
    return set(_guards.compute_overlapping_tensors(tensors, symbolic=is_symbolic))


def tensor_layout(x: torch.Tensor) -> dict[str, Any]:
    """The keyword arguments that make `tensor_on` give a tensor laid out like x."""
    return {
        "size": x.shape,
        "stride": x.stride(),
        "dtype": x.dtype,
        "storage_offset": x.storage_offset(),
    }


def tensor_on(layout: dict[str, Any], storage: torch.UntypedStorage) -> torch.Tensor:
    """A new tensor, which autograd does not take for a view."""
    if storage.device.type == "cuda":
        return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)
    empty = torch.empty(0, dtype=layout["dtype"], device=storage.device)
    return empty.set_(storage, layout["storage_offset"], layout["size"], layout["stride"])


def is_dense(example: torch.Tensor) -> bool:
    """Whether it has no gap or overlap. PyTorch 2.10 has another name for the public function."""
    check = torch._prims_common._is_non_overlapping_and_dense_or_false
    return not example.is_sparse and check(example.shape, example.stride())


def is_inside_transform(tensor: torch.Tensor) -> bool:
    """Whether it stands for another tensor inside vmap or another transform of torch.func."""
    is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return bool(is_wrapper or not torch._C._has_storage(tensor))


def in_transform() -> bool:
    """Whether vmap or another transform of torch.func is running."""
    return bool(torch._C._are_functorch_transforms_active())


def base_of(view: torch.Tensor) -> torch.Tensor | None:
    return view._base


def may_have_changed(tensor: torch.Tensor) -> bool:
    """Whether its memory has been written. A tensor from inference mode keeps no count."""
    return bool(tensor.is_inference() or tensor._version > 0)


def storage_users(storage: torch.UntypedStorage) -> int:
    """How many tensors use the storage. PyTorch's count includes the storage's Python object."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


# Modes

autocast_disabled = torch._C._DisableAutocast
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
# native/torch_tensors.cpp reads this attribute of `forward_ad` at every call, without Python.
DUAL_LEVEL = "_current_level"


def in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def current_gpu() -> int:
    """The current GPU's index. `torch.cuda.current_device` is slower, and initializes CUDA."""
    return int(torch._C._cuda_getDevice())


def current_raw_stream(gpu: int) -> int:
    return int(torch._C._cuda_getCurrentRawStream(gpu))


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def has_chosen_attention_kernels() -> bool:
    """Whether any of PyTorch's kernels is turned off, as by `sdpa_kernel`."""
    attention = torch.nn.attention
    return len(attention._cur_sdpa_kernel_backends()) < len(attention._backend_names)


def tracing_settings() -> list[Any]:
    """The global state that decides which ops AOTAutograd traces, or how they are translated."""
    cuda = torch.backends.cuda
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    return [
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_inference_mode_enabled(),
        [(torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in ("cpu", "cuda")],
        [torch.backends.cudnn.enabled, torch.backends.mkldnn.enabled],
        [cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.math_sdp_enabled()],
        [cuda.cudnn_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()],
        [torch._C._get_sdp_priority_order(), has_chosen_attention_kernels()],
        [(torch.cuda.get_device_name(gpu), torch.cuda.get_device_capability(gpu)) for gpu in gpus],
        torch.version.cuda,
    ]


# The profiler

# A context manager that takes a name. It costs far less than `torch.profiler.record_function`.
profiler_range = torch._C._profiler._RecordFunctionFast
# Its attribute of this name says whether a profiler is recording.
profiler_state, PROFILER_IS_ON = torch.autograd.profiler, "_is_profiler_enabled"


def uncompiled(function: Any) -> Any:
    """Unwraps a result of torch.compile. Any other module or function is returned as it is."""
    if hasattr(function, "_orig_mod"):
        return function._orig_mod
    return getattr(function, "_torchdynamo_orig_callable", function)


# CUDA graphs


def abandon_pool(gpu: int, pool: Any) -> None:
    """Does what `capture_end` leaves undone when it fails. A release that has done it raises."""
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(gpu, pool)
        torch._C._cuda_releasePool(gpu, pool)


# Ops

AUTOGRAD_KEY = torch._C.DispatchKey.Autograd
COMPOSITE_KEY = torch._C.DispatchKey.CompositeImplicitAutograd


def call_composite(op: Any, *args: Any, **keywords: Any) -> Any:
    """Calls PyTorch's own definition of the op in terms of others, and not a Python kernel."""
    return op._op_dk(COMPOSITE_KEY, *args, **keywords)


def traced_node(x: torch.Tensor) -> tuple[torch.nn.Module, Any] | None:
    """The module that AOTAutograd is tracing into, and the tensor's node in that graph."""
    proxies = pkgutil.resolve_name("torch.fx.experimental.proxy_tensor")
    unwrap = pkgutil.resolve_name("torch._subclasses.functional_tensor:mb_unwrap_functional_tensor")
    if (mode := proxies.get_proxy_mode()) is None:
        return None
    slot = proxies.get_proxy_slot(unwrap(x), mode.tracer, None)
    return None if slot is None else (mode.tracer.root, slot.proxy.node)


def schema_of(op: Any) -> Any:
    """None for a target that is no overload of an op, such as `operator.getitem`."""
    return getattr(op, "_schema", None)


@functools.cache
def slices_count_from_storage() -> bool:
    """Whether auto_functionalized_v2 wrongly adds a base's own offset to a slice's bounds."""
    describe = pkgutil.resolve_name("torch._higher_order_ops.auto_functionalize:try_use_slice")
    base = torch.empty(4, device="meta")[1:]
    return bool(describe(base, base[1:]) == (0, 2, 4))


def symbol_hints(shape_env: Any) -> Any:
    """Each symbol's value in the example call. PyTorch 2.10 has the second name."""
    has_new_name = hasattr(shape_env, "backed_var_to_val")
    return shape_env.backed_var_to_val if has_new_name else shape_env.var_to_val


# The method of AOTAutograd's cache that gives the folder of a key's entries.
CACHE_FOLDER_METHOD = "_get_tmp_dir_for_key"


@contextlib.contextmanager
def python_kernel(op: Any, key: Any, kernel: Any) -> Iterator[None]:
    """Replaces the kernel that tracing uses for the op, or removes it if `kernel` is None."""
    usual = dict(op.py_kernels)
    op.py_kernels.pop(key, None)
    if kernel is not None:
        op.py_kernels[key] = kernel
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels.clear()
        op.py_kernels.update(usual)
        op._dispatch_cache.clear()
