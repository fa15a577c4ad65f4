"""Prints the result for a terminal, as JSON, or as a picture."""

import io
import json
from collections.abc import Iterator
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from gatekeeper.demo.steps import DemoResult
from gatekeeper.verify.results import as_table

_RESULTS = {"blocked|passed|holds": "green", "LEAKED|leaks": "bold red", "inconclusive": "yellow"}
# This replaces Rich's own template, which fetches a font.
_PICTURE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<title>The output of gatekeeper demo</title>
<style>
.{unique_id}-matrix {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace;
  font-size: {char_height}px; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def _lines(result: DemoResult) -> Iterator[Text]:
    if result.no_namespaces:
        yield Text("No sandbox can be made here, so this shows the proxied probes alone.", "yellow")
        yield Text(f"The cause: {result.no_namespaces}")
    else:
        yield Text("A program runs under `gatekeeper run`. The origin records what reaches it.")
    yield Text()
    for step in result.steps:
        mark = ("ok     ", "bold green") if step.held else ("FAILED ", "bold red")
        yield Text.assemble(mark, (f"{step.title}: ", "bold"), step.did)
        line = Text.assemble(("       sandbox saw ", "dim"), (step.sandbox_saw, "cyan"))
        if step.origin_saw:
            line += Text.assemble(("   origin saw ", "dim"), (step.origin_saw, "cyan"))
        yield line
    yield Text()
    yield Text("Then `gatekeeper verify` tries to get out:", "bold")
    table = Text(as_table(result.verify))
    for words, style in _RESULTS.items():
        table.highlight_regex(rf"\b({words})\b", style)
    yield table
    yield (
        Text("All of it held.", "bold green") if result.holds else Text("Not all held.", "bold red")
    )


def show(result: DemoResult) -> None:
    Console(soft_wrap=True).print(Text("\n").join(_lines(result)))


def as_svg(result: DemoResult) -> str:
    text = Text("\n").join(_lines(result))
    width = max(map(len, text.plain.splitlines()))
    console = Console(file=io.StringIO(), record=True, width=width)
    console.print(text)
    return console.export_svg(
        title="gatekeeper demo", font_aspect_ratio=0.602, code_format=_PICTURE, unique_id="demo"
    )


def as_json(result: DemoResult) -> str:
    return json.dumps({"holds": result.holds, **asdict(result)}, indent=2)
