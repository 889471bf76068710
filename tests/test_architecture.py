"""The rules of docs/architecture.md, checked on the syntax trees of the source."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MOSTGAN_LAYERS = (
    "core runtime io imaging render head networks perception hair exemplars refinement face analysis detail bust "
    "portrait editing video editor"
)
#: A layer imports only from itself and from earlier layers.
LAYERS = [
    *(f"mostgan.{name}" for name in MOSTGAN_LAYERS.split()),
    "mostgan",
    "cgof",
    "train",
    "mostgan_app",
    "benchmarks",
]
FORBIDDEN_IN_CGOF = {"mostgan.detail", "mostgan.bust", "mostgan.editing", "mostgan.video"}
PER_FRAME_MODULES = (
    "mostgan.editing.geometry", "mostgan.editing.compositing", "mostgan.editing.pipeline", "mostgan.refinement",
    "mostgan.video",
)  # fmt: skip
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for package in ("mostgan", "cgof", "train", "mostgan_app", "benchmarks")
    for path in (ROOT / package).rglob("*.py")
}


def list_imports(tree):
    """Return the imported modules, including those in functions and in `TYPE_CHECKING` blocks."""
    modules = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports would escape these checks"
            submodules = [f"{node.module}.{alias.name}" for alias in node.names]
            modules |= {name if name in TREES else node.module for name in submodules}
    return modules


IMPORT_GRAPH = {module: list_imports(tree) & TREES.keys() for module, tree in TREES.items()}


def get_layer(module):
    """Raise ValueError for a package of `mostgan` that has no layer."""
    layer = ".".join(module.split(".")[: 2 if module.startswith("mostgan.") else 1])
    LAYERS.index(layer)
    return layer


def test_layers_import_only_earlier_layers():
    violations = [
        f"{module} imports {imported}"
        for module, imports in IMPORT_GRAPH.items()
        for imported in imports
        if LAYERS.index(get_layer(imported)) > LAYERS.index(get_layer(module))
        or (get_layer(module) == "cgof" and get_layer(imported) in FORBIDDEN_IN_CGOF)
    ]
    assert not violations


def test_modules_have_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORT_GRAPH).static_order())) == len(TREES)


def test_core_does_not_import_torch():
    core_imports = set().union(*(list_imports(TREES[name]) for name in TREES if get_layer(name) == "mostgan.core"))
    assert "torch" not in {name.split(".")[0] for name in core_imports}


@pytest.mark.parametrize("module", [name for name in TREES if name.startswith(PER_FRAME_MODULES)])
def test_per_frame_code_leaves_array_back_ends_to_the_render_package(module):
    attributes = {node.attr for node in ast.walk(TREES[module]) if isinstance(node, ast.Attribute)}
    assert not attributes & {"numpy", "item", "tolist"}
    assert not {name.split(".")[0] for name in list_imports(TREES[module])} & {"scipy", "cv2", "numba"}


def test_at_most_a_tenth_of_functions_have_one_word_names():
    names = [
        node.name.strip("_")
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and not any("property" in ast.unparse(d) for d in node.decorator_list)
        if not node.name.startswith("__")
    ]
    assert sum("_" not in name for name in names) <= len(names) / 10


def test_every_installed_package_is_listed_in_pyproject():
    listed = re.findall(r'^    "([\w.]+)",$', (ROOT / "pyproject.toml").read_text(encoding="utf-8"), re.MULTILINE)
    packages = {module.rpartition(".")[0] for module in TREES if module.startswith(("mostgan", "cgof"))}
    assert set(listed) == packages - {""} | {"mostgan.weights"}
