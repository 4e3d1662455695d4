"""Finds types that two files define under one name in one namespace.

usage: python3 tools/definitions.py FILE...

C++ forbids that, but no compiler sees both files, and the linker silently keeps the inline members
of just one. The files must be formatted by clang-format, which starts each namespace and each
definition directly inside one at the beginning of a line.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

NAMESPACE_START = re.compile(r"namespace (?:([\w:]+) )?\{$")
NAMESPACE_END = re.compile(r"\}  // namespace")
# A forward declaration ends in a semicolon, and a specialization has `<` after its name.
TYPE_DEFINITION = re.compile(
    r"(?:struct|class|union|enum(?: class)?) (?:FUSEWRIGHT_API )?([\w:]+)(?: final)?(?: :| \{|$)"
)


def types_with_linkage(source: str) -> Iterator[tuple[str, int]]:
    """Yields the qualified name and the line of each type outside an unnamed namespace."""
    namespaces: list[str | None] = []
    for number, line in enumerate(source.splitlines(), start=1):
        if start := NAMESPACE_START.match(line):
            namespaces.append(start[1])
        elif NAMESPACE_END.match(line):
            namespaces.pop()
        elif (definition := TYPE_DEFINITION.match(line)) and None not in namespaces:
            yield "::".join([*map(str, namespaces), definition[1]]), number


def main(files: list[str]) -> int:
    places: dict[str, dict[str, int]] = defaultdict(dict)
    for file in files:
        for name, line in types_with_linkage(Path(file).read_text()):
            places[name][file] = line
    repeated = {name: lines for name, lines in places.items() if len(lines) > 1}
    for name, lines in repeated.items():
        where = " and ".join(f"{file}:{line}" for file, line in lines.items())
        print(f"{name} is defined in {where}; rename one, or move it into an unnamed namespace")
    return 1 if repeated else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
