"""The passes that take one of AOTAutograd's graphs to a runner."""

import functools

from torch import fx

from fusewright._torch.bin_counts import find_bin_counts
from fusewright._torch.chunking import chunk_losses, separate_chunks
from fusewright._torch.donation import cancel_reuse, donated_inputs, reuse_donated
from fusewright._torch.duplicates import merge_duplicates
from fusewright._torch.in_place import (
    restore_index_puts,
    return_inputs_themselves,
    return_views_of_inputs,
)
from fusewright._torch.internals import autocast_disabled
from fusewright._torch.mutating_ops import note_aliases, restore_mutating_ops
from fusewright._torch.options import Options
from fusewright._torch.peak import lower_peak
from fusewright._torch.regions import compile_regions
from fusewright._torch.reinplace import Reinplacer
from fusewright._torch.runner import Runner
from fusewright._torch.sdpa.grouped_heads import unrepeat_heads
from fusewright._torch.sdpa.kernels import replace_attention_kernels
from fusewright._torch.sdpa.masks import remove_constant_masks
from fusewright._torch.stages import cut_at_unknown_sizes, cuts_of, split_at_cuts
from fusewright._torch.translate import translate
from fusewright._torch.workarounds.saturation import saturate_e4m3


def _compile_fusion(module: fx.GraphModule, options: Options) -> Runner:
    restore_index_puts(module.graph)
    return Runner(module, translate(module, options), options)


def _compile_body(module: fx.GraphModule, options: Options) -> Runner:
    note_aliases(module.graph)
    merge_duplicates(module.graph)
    return compile_aten(module, options)


def compile_aten(module: fx.GraphModule, options: Options) -> Runner:
    graph = module.graph
    # The graph has all its casts already.
    with autocast_disabled():
        return_inputs_themselves(graph)
        saturate_e4m3(graph)
        separate_chunks(graph)
        compile_regions(module, functools.partial(_compile_body, options=options))
        find_bin_counts(graph)
        restore_mutating_ops(graph)
        reinplacer = Reinplacer(graph)
        reinplacer.plan()
        cut_at_unknown_sizes(graph)
        reinplacer.store_at_cuts()
        if cuts_of(graph):
            cancel_reuse(graph)
            module = split_at_cuts(module, functools.partial(_compile_fusion, options=options))
        return _compile_fusion(module, options)


def compile_inference(module: fx.GraphModule, options: Options) -> Runner:
    return_views_of_inputs(module.graph)
    remove_constant_masks(module)
    replace_attention_kernels(module.graph)
    unrepeat_heads(module.graph)
    chunk_losses(module.graph, options)
    # A graph that is not partitioned is prepared like a body of control flow.
    return _compile_body(module, options)


def compile_backward(module: fx.GraphModule, options: Options) -> Runner:
    donated = donated_inputs()
    reuse_donated(module.graph, donated)
    lower_peak(module.graph, set(donated))
    return compile_aten(module, options)
