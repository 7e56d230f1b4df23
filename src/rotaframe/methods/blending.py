"""Blending a head that was trained from scratch with the closed form of its features.

A trained head's vectors are short for rare classes, and fitted to their few images. The closed form
gives every class a vector of about one length, from its mean. Alone it is the worse of the two, but
their mistakes differ.
"""

from torch import Tensor

from rotaframe.methods.classifier import Classifier
from rotaframe.methods.on_features import RotatedFrameFitter, TrainingSet
from rotaframe.methods.rebalancing import subtract_prior
from rotaframe.methods.whitening import WithinClassCovariance

_SHARE = 0.25
_STRENGTH = 0.2
_LEAST_SHARE_OF_MEDIAN_DEVIATION = 0.01
_MOST_LOGITS = 2**24


def blend(trained: Classifier, features: Tensor, labels: Tensor, counts: Tensor) -> Classifier:
    """One linear layer: ¾ z + ¼ k c − 0.2 log π.

    z is the logits of `trained`, itself one layer, with the prior already removed. c is those of
    the closed form of the (N, d) features, which are whitened but keep their length. k gives c the
    same deviation across classes as z. The paper has no such step.
    """
    fitter = RotatedFrameFitter()
    setting = {name: values[0] for name, values in fitter.space.items()}
    # Whitening would blow up a neuron that barely fires here, and nothing after it limits a length.
    deviations = features.std(0, correction=0)
    is_alive = deviations > _LEAST_SHARE_OF_MEDIAN_DEVIATION * deviations.median()
    covariance = WithinClassCovariance(features, labels, len(counts), columns=is_alive)
    data = TrainingSet(features, labels, covariance, setting["shrinkage"])
    closed = fitter.fit(data, setting).after([(data.whitener.weight, data.whitener.bias)])
    some = features[:: 1 + len(features) * len(counts) // _MOST_LOGITS]
    wanted, found = (head(some)[:, counts > 0].std(1).mean() for head in (trained, closed))
    closed = closed.adjusted(times=wanted / found.clamp(min=1e-12))
    weight, bias = (
        ours.lerp(theirs, _SHARE)
        for ours, theirs in zip(trained.layers[0], closed.layers[0], strict=True)
    )
    return subtract_prior(Classifier([(weight, bias)]), counts, _STRENGTH)
