"""The torchscript front end: a file that torch.jit.save wrote, or a module in memory."""

from npumake.frontends.converted import Converted
from npumake.frontends.pytorch.eager import convert_module
from npumake.frontends.pytorch.script import convert_script, load_script
from npumake.frontends.source.source import InMemory, Source


def convert(source: Source) -> Converted:
    if isinstance(source, InMemory):
        return convert_module(source, source.module, source.inputs)
    return convert_script(source, load_script(source))
