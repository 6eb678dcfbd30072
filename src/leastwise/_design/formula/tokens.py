"""Splitting a formula into operators, numbers and variables."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A string literal, or a name in backticks.
QUOTED_PATTERN = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
# Any character outside ASCII may be part of a name: \w alone lacks combining vowels and symbols.
NAME_PATTERN = r"(?:[\w.]|[^\x00-\x7f\s])+"

_OPERATOR = re.compile(r"\*\*|%in%|[-+*/:~()^|]")
_NAME = re.compile(rf"`[^`]*`|{NAME_PATTERN}")
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")
_BRACKET = re.compile(rf"{QUOTED_PATTERN}|[][(){{}}]")
_TRAILER = re.compile(rf"\s*[(\[]|(?=\.){NAME_PATTERN}")
_QUOTED_COLUMN = re.compile(r"""Q\((?:'([^'\\]*)'|"([^"\\]*)")\)""")
_PYTHON_TOKEN = re.compile(
    rf"{QUOTED_PATTERN}|[\d.]+[eE][-+]?\d+|{NAME_PATTERN}|\*\*|//|<<|>>|[<>=!]=|\S"
)
_BINARY_KEYWORDS = ("and", "or", "not", "in", "is", "if", "else", "for")


class Variable(NamedTuple):
    """One operand of the formula: a bare name, or a Python expression."""

    name: str  # as it appears in the names of columns
    is_bare: bool

    def get_canonical(self) -> "Variable":
        """Return the bare variable for Q("x"), and any other variable unchanged."""
        match = None if self.is_bare else _QUOTED_COLUMN.fullmatch(self.name)
        return self if match is None else Variable(match[1] or match[2] or "", True)

    def format_source(self) -> str:
        """Return text that a formula reads back as this variable."""
        if not self.is_bare:
            is_one_token = _NAME.match(self.name) and _find_operand_end(self.name, 0) == len(
                self.name
            )
            return self.name if is_one_token else f"{{{self.name}}}"
        is_identifier = re.fullmatch(NAME_PATTERN, self.name) and not re.fullmatch(
            r"[\d.]+", self.name
        )
        return self.name if is_identifier else f"`{self.name}`"


class Token(NamedTuple):
    """An operator, a number or the dot, given by its text; or a variable."""

    text: str
    start: int  # index in the formula
    variable: Variable | None = None


def _find_closing_bracket(text: str, start: int) -> int:
    """Return the index after the bracket that closes the one at `start`. Quoted text is skipped."""
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if depth == 0:
            return match.end()
    raise SyntaxError(f"the {text[start]} at position {start} is never closed")


def _find_operand_end(text: str, start: int) -> int:
    """Return the index after the name at `start` and its calls, subscripts and attributes."""
    name = _NAME.match(text, start)
    if name is None:
        raise SyntaxError(
            f"{text[start]!r} at position {start} is not an operator or a name. For "
            "arithmetic or a comparison, use I(...)"
        )
    end = name.end()
    while trailer := _TRAILER.match(text, end):
        is_bracket = trailer[0][-1] in "(["
        end = _find_closing_bracket(text, trailer.end() - 1) if is_bracket else trailer.end()
    return end


def tokenize_formula(formula: str) -> Iterator[Token]:
    """Yield the tokens of `formula`, or raise SyntaxError."""
    start = 0
    while start < len(formula):
        end = start + 1
        if operator := _OPERATOR.match(formula, start):
            end = operator.end()
            yield Token(operator[0], start)
        elif formula[start] == "{":
            end = _find_closing_bracket(formula, start)
            expression = normalize_spacing(formula[start + 1 : end - 1])
            yield Token(formula[start:end], start, Variable(expression, False))
        elif not formula[start].isspace():
            end = _find_operand_end(formula, start)
            text = formula[start:end]
            if text == "." or _NUMBER.fullmatch(text):
                yield Token(text, start)
            elif _NAME.fullmatch(text):
                yield Token(text, start, Variable(text.strip("`"), True))
            else:
                yield Token(text, start, Variable(normalize_spacing(text), False))
        start = end


def normalize_spacing(code: str) -> str:
    """Space an expression as patsy does in names, keeping its quotes and numbers as written."""
    if "`" in code:
        return code.strip()
    words = _PYTHON_TOKEN.findall(code)
    text, follows_operand = "", False
    for word, next_word in zip(words, [*words[1:], ")"], strict=False):
        # Where only an operand can stand, a keyword is the name of a column.
        is_prefix = word == "not" or (word == "in" and text.endswith(" not "))
        is_prefix |= word == "lambda" and ":" in words
        is_keyword = word in _BINARY_KEYWORDS if follows_operand else is_prefix
        is_keyword &= next_word not in (")", ",", "]")
        is_operator = word[0] in "+-*/%@&|^~<>!" or word == "=="
        if word == ",":
            text += ", "
        elif is_keyword or is_operator:
            text += f" {word} " if follows_operand else word + (" " if is_keyword else "")
        else:
            text += " " + word if follows_operand and word[0].isalnum() else word
        follows_operand = not (is_keyword or is_operator or word in (*"([{,:=",))
    return text.strip()
