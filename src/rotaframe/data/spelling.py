"""One value, as different programs write it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

from rotaframe.data.matching import column_key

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


def means_unlabelled(name: str) -> bool:
    return (
        re.fullmatch(r"_?(unlabell?ed|unsorted|unsup|(to|no)[ _-]?(label|sort))", name.lower())
        is not None
    )


def class_key(name: str) -> str:
    """One for a class however it is typed: 7, 7.0 and 00007, or `Barn owl` and `barn_owl.`"""
    plain = plain_name(name.removesuffix(".") or name)
    if plain.isdecimal():
        return plain.lstrip("0") or "0"
    return column_key(unicodedata.normalize("NFKC", plain)) if is_words(plain) else plain


def is_words(name: str) -> bool:
    """Whether letter case means nothing in it, as it does in `Co`, `CO` or `AaBb`."""
    return sum(map(str.isalpha, name)) >= 3 and not re.search("[a-z][A-Z]", name)


def alike_names(names: Iterable[str]) -> list[list[str]]:
    """The sets of names that differ only in letter case, spacing or a number's form."""
    spellings = defaultdict(list)
    for name in sorted(names):
        key = re.sub(r"[\s_]+|(?<=[^\W\d])-(?=.)", "", class_key(name))
        spellings[key.casefold() if len(name) > 1 else key].append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]


def respelt(names: Iterable[str], classes: Sequence[str]) -> list[str]:
    """The names as `classes` spell them. Where either side has both 1 and 1.0, they are two."""
    names, exact = list(names), set(classes)
    by_key = {class_key(name): name for name in classes}
    ours, theirs = Counter(map(class_key, set(names))), Counter(map(class_key, exact))
    return [
        by_key[key] if name not in exact and ours[key] == theirs[key] == 1 else name
        for name, key in zip(names, map(class_key, names), strict=True)
    ]
