"""The CPU figures as an SVG: one small bar chart for each kind of traffic."""

from html import escape

from benchmarks.figures import ENGINE, GATE, LABELS, MITMDUMP, PEEKING, RUNTIME, SQUID, Figure
from benchmarks.work import WORK

_COLOURS = {
    GATE: "#0b6bcb",
    ENGINE: "#8dbdf0",
    SQUID: "#6b7280",
    PEEKING: "#9097a3",
    RUNTIME: "#a3aab5",
    MITMDUMP: "#b6bcc6",
}
_MARGIN, _TOP = 20, 64
_PANEL_WIDTH, _PANEL_HEIGHT = 470, 156
_LABEL_WIDTH, _BAR_WIDTH, _LINE = 198, 190, 19


def number(value: float) -> str:
    """Three significant digits, or every whole one."""
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{digits}f}"


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _panel(figure: Figure, x: int, y: int) -> list[str]:
    medians = figure.medians
    shapes = [_text(x, y, f"{figure.title} ({figure.unit})", 'font-weight="bold"')]
    for line, name in enumerate((name for name in LABELS if name in medians), 1):
        left, base = x + _LABEL_WIDTH, y + 3 + line * _LINE
        width = medians[name] / max(medians.values()) * _BAR_WIDTH
        shapes += [
            _text(left - 8, base, LABELS[name], 'text-anchor="end" fill="#4b5563"'),
            f'<rect x="{left}" y="{base - 11}" width="{width:.1f}" height="14" '
            f'fill="{_COLOURS[name]}"/>',
            _text(left + width + 6, base, number(medians[name])),
        ]
    return shapes


def chart(figures: list[Figure]) -> str:
    drawn = [figure for figure in figures if figure.key in ("session", *WORK)]
    width, height = 2 * (_PANEL_WIDTH + _MARGIN), _TOP + (len(drawn) + 1) // 2 * _PANEL_HEIGHT
    title = "Proxy CPU time. Shorter is better; each panel has its own scale."
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#111827">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        _text(_MARGIN, 30, title, 'font-size="15"'),
    ]
    for index, figure in enumerate(drawn):
        row, column = divmod(index, 2)
        shapes += _panel(figure, _MARGIN + column * _PANEL_WIDTH, _TOP + row * _PANEL_HEIGHT)
    return "\n".join([*shapes, "</svg>\n"])
