"""Every `--method`."""

from rotaframe.methods import contrastive, one_stage, rebalancing
from rotaframe.methods.method import Decision, Method
from rotaframe.methods.on_features import RotatedFrameFitter

_CONTRASTS_VIEWS = (
    "it learns features by contrasting augmented views, and frozen features are fixed"
)

METHODS: dict[str, Method] = {
    "rbl": Method(
        "Fixed frame, learned rotation, prior removed",
        one_stage.rbl,
        on_frozen=(
            RotatedFrameFitter(),
            Decision(rebalancing.subtract_prior, (0.0, 0.125, 0.25, 0.5)),
        ),
    ),
    "fixed": Method("RBL with the rotation frozen", one_stage.fixed),
    "ce": Method("Plain cross-entropy", one_stage.cross_entropy, keeps_prior=True),
    "cb": Method("Class-balanced weights", one_stage.class_balanced),
    "focal": Method("Focal loss", one_stage.focal, keeps_prior=True),
    "ldam-drw": Method("Class margins with deferred re-weighting", one_stage.LDAMLearner),
    "balanced-softmax": Method("The prior added in the loss", one_stage.balanced_softmax),
    "logit-adjust": Method(
        "Cross-entropy, the prior removed afterwards",
        one_stage.cross_entropy,
        decision=Decision(rebalancing.subtract_prior, (1.0, 0.5, 0.75, 1.25, 1.5, 2.0)),
    ),
    "lade": Method("Balanced Softmax with a disentangling term", one_stage.lade),
    "unimix": Method("Mixup that favours the tail", one_stage.UniMixLearner),
    "seesaw": Method("Seesaw loss", one_stage.seesaw),
    "crt": Method("Classifier re-training", one_stage.cross_entropy, rebalancing.retrain),
    "lws": Method("Learned weight scaling", one_stage.cross_entropy, rebalancing.rescale),
    "tau-norm": Method(
        "Class vectors divided by a power of their norm",
        one_stage.cross_entropy,
        decision=Decision(rebalancing.normalise_weights, (1.0, 0.0, 0.5, 1.5, 2.0, 2.5, 3.0)),
    ),
    "marc": Method("Margin calibration", one_stage.cross_entropy, rebalancing.calibrate_margins),
    "hcl": Method(
        "Hybrid contrastive learning", contrastive.HybridLearner, needs_tuning=_CONTRASTS_VIEWS
    ),
    "kcl": Method(
        "k-positive contrastive learning",
        contrastive.KPositiveLearner,
        rebalancing.retrain,
        needs_tuning=_CONTRASTS_VIEWS,
    ),
    "tsc": Method(
        "Targeted supervised contrastive learning",
        contrastive.TargetedLearner,
        rebalancing.retrain,
        needs_tuning=_CONTRASTS_VIEWS,
    ),
    "etf-dr": Method("Fixed simplex with dot regression", one_stage.DotRegressionLearner),
}
