#!/usr/bin/env python3
"""Fails if source files of one crate import each other, directly or through others.

A file imports another when it names something that is defined there. Declaring a module and
re-exporting from it are not imports, and neither is anything in a file's unit tests.
Arguments are the folders of crates; the default is all of them.
"""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# The names in a path such as `crate::files::Files`, without the `crate`.
ItemPath = tuple[str, ...]

COMMENT_OR_STRING = re.compile(r"""//.*|r#"[\s\S]*?"#|'\\?"'|"(?:\\[\s\S]|[^"\\])*\"""")
UNIT_TESTS = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{[\s\S]*")
USE = re.compile(r"(pub(?:\([\w ]+\))? )?\buse ([^;]+);")
INNERMOST_GROUP = re.compile(r"([\w:]+)::\{([^{}]*)\}")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def paths_in_use(tree: str) -> list[str]:
    """Spells out `a::{b, c::{d, e}}` as `a::b`, `a::c::d` and `a::c::e`."""
    while group := INNERMOST_GROUP.search(tree):
        members = [member.strip() for member in group[2].split(",") if member.strip()]
        spelt_out = ", ".join(f"{group[1]}::{member}" for member in members)
        tree = tree[: group.start()] + spelt_out + tree[group.end() :]
    return [path.strip().removesuffix("::self") for path in tree.split(",")]


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[ItemPath, Path] = {}
        for file in sorted(source.rglob("*.rs")):
            module = file.relative_to(source).with_suffix("").parts
            if module[-1] in ("mod", "lib", "main"):
                module = module[:-1]
            self.files[module] = file
        self.imports: dict[ItemPath, list[ItemPath]] = {}
        # What each name that a `use` has brought into a module stands for.
        self.aliases: dict[ItemPath, ItemPath] = {}
        for module, file in self.files.items():
            self.read(module, file)

    def read(self, module: ItemPath, file: Path) -> None:
        code = UNIT_TESTS.sub("", COMMENT_OR_STRING.sub("", file.read_text()))
        body = USE.sub("", code)
        named = PATH.findall(body)
        for visibility, tree in USE.findall(code):
            for item in paths_in_use(tree):
                path, _, alias = item.partition(" as ")
                name = alias or path.split("::")[-1]
                if target := self.absolute(module, path):
                    self.aliases[(*module, name)] = target
                if not visibility or re.search(rf"\b{re.escape(name)}\b", body):
                    named.append(path)
        targets = [self.absolute(module, path) for path in named]
        self.imports[module] = [target for target in targets if target]

    def absolute(self, module: ItemPath, path: str) -> ItemPath | None:
        """None for a path into another crate."""
        first, *rest = path.split("::")
        if first == "crate":
            return tuple(rest)
        if first == "self":
            return (*module, *rest)
        if first == "super":
            parent = module[:-1]
            if rest[:1] == ["super"]:
                return self.absolute(parent, "::".join(rest))
            return (*parent, *rest)
        if (*module, first) in self.files:
            return (*module, first, *rest)
        if (*module, first) in self.aliases:
            return (*self.aliases[(*module, first)], *rest)
        return None

    def defining_file(self, path: ItemPath) -> Path | None:
        """None for a module itself, of which only the items are imports."""
        if path in self.files:
            return None
        module = path
        while module not in self.files:
            module = module[:-1]
        item = path[: len(module) + 1]
        if item in self.aliases and self.aliases[item] != item:
            return self.defining_file(self.aliases[item] + path[len(item) :])
        return self.files[module]

    def circles(self) -> list[list[Path]]:
        graph: dict[Path, set[Path]] = {}
        for module, paths in self.imports.items():
            file = self.files[module]
            imported = {self.defining_file(path) for path in paths}
            graph[file] = {other for other in imported if other and other != file}
        found: list[list[Path]] = []
        while True:
            try:
                TopologicalSorter(graph).prepare()
                return found
            except CycleError as error:
                circle = error.args[1][::-1]
                found.append(circle)
                graph[circle[0]].remove(circle[1])


def main() -> int:
    folders = [Path(argument) for argument in sys.argv[1:]] or sorted(Path("crates").iterdir())
    circles = [circle for folder in folders for circle in Crate(folder / "src").circles()]
    for circle in circles:
        print("import circle: " + " -> ".join(str(file) for file in circle), file=sys.stderr)
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main())
