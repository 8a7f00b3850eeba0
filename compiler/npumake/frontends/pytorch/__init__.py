"""The torch front end: a module, a function that builds one, a Transformers folder or a torch.export file."""

from npumake.frontends.converted import Converted
from npumake.frontends.source.source import InMemory, Source


def convert(source: Source) -> Converted:
    from npumake.frontends.pytorch import eager, exported, factory

    if isinstance(source, InMemory) and source.passage_length:
        from npumake.frontends.pytorch.generative import convert as generative

        return generative.convert_object(source)
    if isinstance(source, InMemory) and source.open_axes:
        from npumake.frontends.pytorch import any_length

        return any_length.convert_object(source, source.open_axes)
    if isinstance(source, InMemory):
        return eager.convert_object(source)
    if source.factory:
        return factory.convert(source, source.factory)
    if source.path.is_dir():
        from npumake.frontends.pytorch import pretrained  # Transformers takes seconds to load.

        return pretrained.convert(source)
    return exported.convert(source)
