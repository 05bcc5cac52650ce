"""Renders templates with Jinja2, set up as transformers does for chat templates.

Takes a JSON file with a list of {"source", "variables"}, and prints for each its source with a
"text" or an "error". The output is a valid input: that is how the jinja package's cases are regenerated.
"""

import json
import sys
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class Generation(Extension):
    """The tag that transformers uses for assistant token masks."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value,
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
    )


@cache
def compile_template(source: str) -> Template:
    env = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols])
    env.filters["tojson"] = tojson
    env.globals["raise_exception"] = raise_exception
    env.globals["strftime_now"] = lambda pattern: datetime.now().astimezone().strftime(pattern)
    return env.from_string(source)


def render_case(case: dict[str, Any]) -> dict[str, str]:
    try:
        return {"text": compile_template(case["source"]).render(**case.get("variables", {}))}
    except (
        TemplateError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        return {"error": f"{type(error).__name__}: {error}"}


def main() -> None:
    cases = json.loads(Path(sys.argv[1]).read_bytes())
    lines = [json.dumps({"source": case["source"], **render_case(case)}) for case in cases]
    print("[\n" + ",\n".join(lines) + "\n]")


if __name__ == "__main__":
    main()
