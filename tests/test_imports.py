import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imports_by_module():
    """Also those inside functions, and those for types alone."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("pde_envs/**/*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & paths.keys()
            elif isinstance(node, ast.ImportFrom):
                assert not node.level
                members = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[name] |= {member if member in paths else node.module for member in members} & paths.keys()
    return graph


def test_no_module_of_pde_envs_imports_itself_through_others():
    graph = imports_by_module()
    order = list(TopologicalSorter(graph).static_order())  # a circle raises an error that lists it
    assert order.index("pde_envs.problem") < order.index("pde_envs.assembly") < order.index("pde_envs.env")


def test_a_problems_statement_imports_nothing_else_of_the_package():
    imported = set().union(
        *(each for name, each in imports_by_module().items() if f"{name}.".startswith("pde_envs.problem."))
    )
    assert imported and all(name.startswith("pde_envs.problem.") for name in imported)
