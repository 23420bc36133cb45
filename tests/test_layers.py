"""Each layer imports only from those before it. `docs/architecture.md` says what each is for."""

import ast

from tests.helpers import REPOSITORY

LAYERS = """
    errors class_names plan scan devices ranks tables startup
    io process networks losses metrics
    bundle store configs
    datasets preprocessing augmentation measuring
    inference
    figures
    evaluation prediction
    training
    sharing service
    api cli __main__
""".split()  # noqa: SIM905
PACKAGE = REPOSITORY / "medunet_monai"


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = ".".join(filter(None, (getattr(node, "module", None), alias.name))).split(".")
                if parts[0] == PACKAGE.name and parts[1:] and parts[1] != "__version__":
                    yield parts[1]


def test_no_module_imports_from_a_later_layer():
    backwards = [
        f"{path.relative_to(PACKAGE)} imports {layer}"
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
        for layer in imported_layers(path)
        if LAYERS.index(layer) > LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert not backwards
