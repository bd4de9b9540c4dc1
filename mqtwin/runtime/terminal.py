"""Prints text from messages so that no terminal or spreadsheet reads it as a command."""

from rich.console import Console


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """The text with its line breaks and escape codes spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def cell(text: str) -> str:
    """A CSV cell. Text that starts like a formula gets a quote, or a spreadsheet would run it."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
