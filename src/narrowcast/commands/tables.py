"""Reports as plain text. Text from a file never acts on the terminal."""

from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    r"""One line, with control characters spelled out.

    >>> print(printable("a\x1b[2J"))
    a\x1b[2J
    """
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def table(heading: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> str:
    """Columns in line. The first `left` are set to the left, and the rest to the right.

    >>> print(table(("name", "bits"), [("int4", 4), ("float16", 16)]))
    name     bits
    int4        4
    float16    16
    """
    lines = [[printable(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def aligned(line: Sequence[str]) -> str:
        cells = enumerate(zip(line, widths, strict=True))
        return "  ".join(cell.ljust(n) if at < left else cell.rjust(n) for at, (cell, n) in cells)

    return "\n".join(aligned(line).rstrip() for line in lines)
