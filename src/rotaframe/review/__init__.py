"""A local web page on which to label samples, correct labels and retrain."""

from rotaframe.review.server import serve

__all__ = ["serve"]
