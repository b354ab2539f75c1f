"""Which functions a test calls, as far as the text of its C, C++ or Go source tells."""

import re


def functions(source: str) -> dict[str, str]:
    """The text of each function. The sources are formatted, so one starts and ends in the first column."""
    definition = r"^(?:\w[\w *:]*[ *])?(\w+)\([^;{]*\{\n(.*?)^\}"
    return dict(re.findall(definition, source, re.MULTILINE | re.DOTALL))


def reached(start: str, bodies: dict[str, str]) -> list[str]:
    """`start` and the functions that it names, directly or through others."""
    found = [start]
    for name in found:
        found += [it for it in dict.fromkeys(re.findall(r"\w+", bodies[name])) if it in bodies and it not in found]
    return found
