"""The source keeps the shape that a newcomer can follow."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

import grimp

from npumake.config.resources import PACKAGE

DOCUMENTED_NAMESAKES = {"Model", "Tensor"}
"""qbruntime's Model, and the Tensor of plugins, are names that users' programs import."""


def test_no_files_import_each_other_in_a_cycle():
    """Imports inside functions, and those for type checking alone, count too."""
    graph = grimp.build_graph("npumake", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len([*TopologicalSorter(imports).static_order()]) == len(imports)


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for file in PACKAGE.rglob("*.py"):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                files[node.name].append(str(file.relative_to(PACKAGE)))
    assert {name: each for name, each in files.items() if len(each) > 1 + (name in DOCUMENTED_NAMESAKES)} == {}
