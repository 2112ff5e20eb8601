"""Check that the engine's folders are layers, and that no cycle of includes is large.

Calls are read from the objects, so that a declaration in the wrong header hides none.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

CYCLE_MAX = 6  # modules, of which each is a source file and its header


def symbols(obj: Path, *options: str) -> list[str]:
    command = ["nm", "--format=just-symbols", *options, str(obj)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def calls(modules: list[str], objects: Path) -> list[tuple[str, str, str]]:
    """Each module, a symbol that it uses, and the module that defines that."""
    home = {
        name: module
        for module in modules
        for name in symbols(objects / f"{module}.o", "--defined-only", "--extern-only")
    }
    return [
        (module, f"uses {name} of", home[name])
        for module in modules
        for name in symbols(objects / f"{module}.o", "--undefined-only")
        if name in home
    ]


def includes(modules: list[str], source: Path) -> list[tuple[str, str, str]]:
    return [
        (module, "includes", other)
        for module in modules
        for path in source.glob(f"{module}.[ch]")
        for other in re.findall(r'^#include "(.*)\.h"', path.read_text(), re.MULTILINE)
        if other in modules and other != module
    ]


def cycles(modules: list[str], edges: list[tuple[str, str, str]]) -> set[frozenset[str]]:
    reaches = {module: {module} for module in modules}
    for user, _, used in edges:
        reaches[user].add(used)
    for middle in modules:
        for module in modules:
            if middle in reaches[module]:
                reaches[module] |= reaches[middle]
    return {frozenset(m for m in reaches[module] if module in reaches[m]) for module in modules}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("objects", type=Path)
    parser.add_argument("layers", nargs="+", help="the folders, lowest first")
    args = parser.parse_args()

    modules = sorted(
        str(p.relative_to(args.source).with_suffix("")) for p in args.source.rglob("*.c")
    )
    order = [*args.layers, "."]
    level = {module: order.index(str(Path(module).parent)) for module in modules}
    edges = includes(modules, args.source) + calls(modules, args.objects)
    faults = [
        f"{user} {how} {used}, which is in a higher layer"
        for user, how, used in edges
        if level[used] > level[user]
    ] + [
        f"a cycle has more than {CYCLE_MAX} modules: {' '.join(sorted(cycle))}"
        for cycle in cycles(modules, edges)
        if len(cycle) > CYCLE_MAX
    ]
    for fault in faults:
        print(f"{args.source}: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
