"""Shows what the C library found out about kernels: as text, and as one HTML page that needs nothing else."""

import ast
import base64
import hashlib
import html
import json
import linecache
import os
import string
import textwrap
from importlib.resources import files
from pathlib import Path
from typing import Any

_MOST_PRINTED = 12


def _excerpt(path: str, wanted: set[int]) -> list[tuple[int, str]]:
    """The numbered lines of the innermost functions around those that are wanted."""
    lines = linecache.getlines(path)
    try:
        functions = [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError):
        functions = []
    spans = [
        range(min([f.lineno, *(d.lineno for d in f.decorator_list)]), (f.end_lineno or f.lineno) + 1) for f in functions
    ]
    shown = set[int]()
    for number in wanted:
        shown.update(
            min(
                (span for span in spans if number in span),
                key=lambda span: span.stop - span.start,
                default=range(number, number + 1),
            )
        )
    return [(number, lines[number - 1].rstrip().expandtabs()) for number in sorted(shown) if 0 < number <= len(lines)]


def facts_of(text: str, dropped: list[dict[str, Any]], config: dict[str, Any] | None) -> dict[str, Any]:
    """Adds what only Python has: the user's source, the hints that capture dropped, and a tuner's choice."""
    facts: dict[str, Any] = json.loads(text)
    file = facts["at"] and facts["at"][0]
    facts["fallbacks"][:0] = [{"at": facts["at"] and [file, each["line"]], "text": each["reason"]} for each in dropped]
    places = [facts["at"], *facts["source_lines"], *(each["at"] for each in facts["fallbacks"])]
    facts["files"] = [
        {"path": path, "lines": _excerpt(path, {place[1] for place in places if place and place[0] == number})}
        for number, path in enumerate(facts["files"])
    ]
    return facts | {"config": ", ".join(f"{name}={value}" for name, value in (config or {}).items())}


def _verdict(kernel: dict[str, Any]) -> str:
    place = f" ({Path(kernel['files'][kernel['at'][0]]['path']).name}:{kernel['at'][1]})" if kernel["at"] else ""
    time = f": {kernel['launch']['time_us']:.1f} us, simulated" if "launch" in kernel else ""
    parts = [("  ", " ".join(each["text"] for each in kernel["findings"]))]
    parts += [("  - ", each["text"]) for each in kernel["advice"]]
    if kernel["fallbacks"]:
        lines = sorted({each["at"][1] for each in kernel["fallbacks"] if each["at"]})
        parts.append(("  ", f"Lines with a fall-back: {', '.join(map(str, lines))}."))
    filled = [textwrap.fill(text, 100, initial_indent=mark, subsequent_indent=" " * len(mark)) for mark, text in parts]
    whole = "\n".join([f"{kernel['name']}{place} on {kernel['chip']}{time}", *filled])
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in whole)


def _policy_for(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


class Explanation:
    """`kernels` has the facts about each T.Kernel, which docs/explain.md lists."""

    def __init__(self, kernels: list[dict[str, Any]]) -> None:
        self.kernels = kernels

    def __repr__(self) -> str:
        verdicts = list(dict.fromkeys(map(_verdict, self.kernels)))
        rest = [f"{len(verdicts) - _MOST_PRINTED} more are on the page."] if len(verdicts) > _MOST_PRINTED else []
        return "\n\n".join(verdicts[:_MOST_PRINTED] + rest)

    def html(self) -> str:
        """The page draws itself, and only ever sets a fact as text. Its policy lets no other script run."""
        folder = files(__name__)
        names = "common", "source", "timeline", "memory", "layouts", "page"
        script = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in names)
        return string.Template((folder / "page.html").read_text("utf-8")).substitute(
            script=script,
            script_policy=_policy_for(script),
            style=(folder / "page.css").read_text("utf-8"),
            facts=json.dumps(self.kernels, separators=(",", ":")).replace("<", "\\u003c"),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html(), "utf-8")

    def _repr_html_(self) -> str:
        frame = 'title="Tilewright" sandbox="allow-scripts" style="width: 100%; height: 900px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html())}"></iframe>'
