"""The passes that take one of AOTAutograd's graphs to a runner."""

from torch import fx

from fusewright._torch.bit_views import choose_bit_views
from fusewright._torch.donation import donated_inputs, reuse_donated
from fusewright._torch.duplicates import merge_duplicates
from fusewright._torch.in_place import (
    restore_index_puts,
    return_inputs_themselves,
    return_views_of_inputs,
)
from fusewright._torch.internals import autocast_disabled
from fusewright._torch.options import Options
from fusewright._torch.padding import pad_products
from fusewright._torch.peak import lower_peak
from fusewright._torch.runner import Runner
from fusewright._torch.saturation import saturate_e4m3
from fusewright._torch.translate import translate


def compile_aten(module: fx.GraphModule, options: Options) -> Runner:
    # The graph has all its casts already.
    with autocast_disabled():
        return_inputs_themselves(module.graph)
        choose_bit_views(module.graph)
        restore_index_puts(module.graph)
        saturate_e4m3(module.graph)
        if options.pads_products:
            pad_products(module.graph)
        return Runner(module, translate(module, options), options)


def compile_inference(module: fx.GraphModule, options: Options) -> Runner:
    return_views_of_inputs(module.graph)
    # For training, the partitioner does this.
    merge_duplicates(module.graph)
    return compile_aten(module, options)


def compile_backward(module: fx.GraphModule, options: Options) -> Runner:
    donated = donated_inputs()
    reuse_donated(module.graph, donated)
    lower_peak(module.graph, set(donated))
    return compile_aten(module, options)
