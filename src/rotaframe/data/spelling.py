"""One value, as different programs write it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"), "True"),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"), "False"),
}
# Leading zeros make a code, such as 007, and three zeros may be thousands.
_WHOLE_AS_FLOAT = re.compile(r"-?(0|[1-9]\d*)[.,]00?|-?\d\.\d+[eE]\+\d\d")


def as_truth(text: str) -> str | None:
    """The word True or False, if the text is any spelling of one."""
    return _TRUTHS.get(text.lower())


def plain_name(text: str) -> str:
    """Without what programs change in a name: pandas writes 1 as 1.0, and Excel True as TRUE."""
    if _WHOLE_AS_FLOAT.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    return text.title() if text.lower() in ("true", "false") else composed(text)


def composed(text: str) -> str:
    """macOS stores accents decomposed, and most other systems composed."""
    return unicodedata.normalize("NFC", text)


def plain_text(text: str) -> str:
    """Without the differences that cannot be seen."""
    return composed(text).replace("\N{NO-BREAK SPACE}", " ").strip()


def respelt(names: Iterable[str], classes: Sequence[str]) -> list[str]:
    """The names as `classes` spell them. Where either side has both 1 and 1.0, they are two."""
    names, exact = list(names), set(classes)
    by_plain_name = {plain_name(name): name for name in classes}
    ours, theirs = Counter(map(plain_name, set(names))), Counter(map(plain_name, exact))
    return [
        by_plain_name[plain] if name not in exact and ours[plain] == theirs[plain] == 1 else name
        for name, plain in zip(names, map(plain_name, names), strict=True)
    ]
