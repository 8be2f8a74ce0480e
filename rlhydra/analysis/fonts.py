"""Finds fonts for the characters that Matplotlib's own lacks, such as Chinese ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_USUAL = "DejaVu Sans"
_MOST_SHOWN = 12


def supply_fonts(figures: Sequence[Figure]) -> list[str]:
    """Gives their texts the installed fonts that they need. Returns a caveat if some is missing."""
    texts = [text for figure in figures for text in figure.findobj(Text)]
    wanted = {c for text in texts for c in text.get_text() if c.isprintable() and not c.isascii()}
    missing, families = _lacking(font_manager.get_font(font_manager.findfont(_USUAL)), wanted), []
    for path, font in _installed() if missing else ():
        if (left := _lacking(font, missing)) != missing:
            font_manager.fontManager.addfont(path)  # its cache may be older than the font
            families.append(font.family_name)
            if not (missing := left):
                break
    for text in texts if families else ():
        text.set_fontfamily([_USUAL, *families])
    if not missing:
        return []
    return [
        f"No installed font has {''.join(sorted(missing)[:_MOST_SHOWN])}, so the figures show "
        "boxes. For Chinese, Japanese and Korean, install WenQuanYi Micro Hei (Debian's "
        "fonts-wqy-microhei) or Noto Sans CJK, for which a copy in ~/.fonts is enough."
    ]


def _lacking(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}


def _installed() -> Iterator[tuple[str, FT2Font]]:
    """Plain ones with TrueType outlines come first, since a PDF embeds those best."""
    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        if font.scalable and "emoji" not in font.family_name.lower():
            fonts.append((path, font))

    def order(pair: tuple[str, FT2Font]) -> tuple[bool, bool, bool]:
        path, font = pair
        with Path(path).open("rb") as file:
            is_postscript = b"CFF " in file.read(400)  # in the list of its tables
        return (
            is_postscript,
            font.style_name not in ("Regular", "Book"),
            "Serif" in font.family_name,
        )

    yield from sorted(fonts, key=order)
