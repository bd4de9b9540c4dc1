"""Users' text on a screen or in a spreadsheet, where it must stay text."""

from rich.console import Console


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """With line breaks and escape codes spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def cell(text: str) -> str:
    """For CSV: a spreadsheet runs a cell that starts like a formula, unless a quote leads it."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
