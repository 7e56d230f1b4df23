"""Earlier names, until review/ has switched."""

import os
from hashlib import blake2b

from rotaframe.data.identity import contents as _contents
from rotaframe.data.named import NamedSamples, are_rows, concatenate, full_names
from rotaframe.data.samples import Samples


class Gathered(NamedSamples):
    from_parts = staticmethod(concatenate)


def contents(samples: Samples) -> list[bytes]:
    return _contents(samples, exact=True).tolist()


def identities(samples: Samples) -> list[bytes]:
    if not are_rows(samples):
        return contents(samples)
    places = (os.fsencode(os.path.basename(name)) for name in full_names(samples))  # noqa: PTH119
    pairs = zip(contents(samples), places, strict=True)
    return [blake2b(content + place, digest_size=16).digest() for content, place in pairs]
