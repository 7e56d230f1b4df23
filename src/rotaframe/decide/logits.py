"""What every logit in the library agrees on."""

NEVER = -3e4
"""A class that is ruled out: low enough to lose every softmax, and finite in half precision."""

_LOGITS_AT_ONCE = 2**23


def rows_at_once(classes: int) -> int:
    """Samples × classes can be far larger than the samples are, so logits are made in batches."""
    return max(1, _LOGITS_AT_ONCE // classes)
