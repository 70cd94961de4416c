#!/usr/bin/env python3
"""Fails unless every crate in the `spinney` binary may be used under permissive licences, and counts them."""

import re
import subprocess
import sys
from collections import Counter

ALLOWED = {"Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "BSL-1.0", "CC0-1.0", "ISC", "MIT", "Unicode-3.0", "Zlib"}
# That of the list of certificate authorities.
ALLOWED.add("CDLA-Permissive-2.0")


def is_allowed(expression: str) -> bool:
    """Judges an SPDX expression, from its innermost brackets outwards."""
    if inner := re.search(r"\(([^()]*)\)", expression):
        return is_allowed(expression.replace(inner[0], "MIT" if is_allowed(inner[1]) else "refused"))
    choices = re.split(r" OR |/", expression)
    return any(all(part.split(" WITH ")[0].strip() in ALLOWED for part in choice.split(" AND ")) for choice in choices)


def main() -> None:
    tree = ["cargo", "tree", "--locked", "-p", "spinney", "-e", "normal", "--prefix", "none", "--format", "{p}|{l}"]
    lines = subprocess.check_output(tree, text=True).splitlines()
    crates = dict(line.removesuffix(" (*)").split("|") for line in lines)
    for licence, count in Counter(crates.values()).most_common():
        print(f"{count:4} {licence}")
    if refused := [
        f"{crate}: {licence or 'no licence'}" for crate, licence in crates.items() if not is_allowed(licence)
    ]:
        sys.exit("\n".join(refused))


if __name__ == "__main__":
    main()
