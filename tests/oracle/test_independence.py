import ast
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SANDBOX_MODULES = ("kubesandbox.api", "kubesandbox.objects")


def imports_of(path):
    """Dotted names, including those imported inside functions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def test_the_oracle_shares_no_code_with_the_controllers():
    files = [*(ROOT / "tests/oracle").rglob("*.py"), ROOT / "kubesandbox/__init__.py"]
    files += [ROOT / f"{module.replace('.', '/')}.py" for module in SANDBOX_MODULES]
    allowed = tuple(f"{name}." for name in ("tests.oracle", *SANDBOX_MODULES, "httpx", *sys.stdlib_module_names))

    forbidden = [
        (path.name, name)
        for path in files
        if not path.name.startswith("test_")
        for name in imports_of(path)
        if not f"{name}.".startswith(allowed)
    ]

    assert forbidden == []
