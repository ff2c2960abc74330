"""A contract for import-linter. Its own contracts find circles only among whole packages."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class NoModuleCircles(Contract):
    """Imports inside functions, and those that are only for types, count too."""

    def check(self, graph, verbose):
        # The top package only names the public classes, and loads each when it is first used.
        modules = {name for name in graph.modules if name.startswith("rota.")}
        imports = {
            name: graph.find_modules_directly_imported_by(name) & modules for name in modules
        }
        circles = []
        while True:
            try:
                TopologicalSorter(imports).prepare()
            except CycleError as error:
                circles.append(circle := error.args[1][::-1])
                imports[circle[0]].remove(circle[1])
            else:
                return ContractCheck(kept=not circles, metadata={"circles": circles})

    def render_broken_contract(self, check):
        for circle in check.metadata["circles"]:
            output.print_error(" -> ".join(circle))
