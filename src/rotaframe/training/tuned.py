"""Training a backbone, from scratch or from pretrained weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.compute.clock import Clock
from rotaframe.compute.seeding import seeded
from rotaframe.console import say, warn
from rotaframe.data.manifest import Manifest
from rotaframe.data.splits import at_most_per_class, validation_mask
from rotaframe.evaluation.metrics import balanced_accuracy, balanced_weights
from rotaframe.methods.blending import blend
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.learner import Task
from rotaframe.methods.selection import select_and_fit
from rotaframe.methods.whitening import Conditioner, Spread
from rotaframe.nn.prior import bar_empty
from rotaframe.nn.rotate import merge
from rotaframe.training import tuning
from rotaframe.training.fit import Fit, HeldOut
from rotaframe.training.job import Job
from rotaframe.training.loop import Loop
from rotaframe.training.objective import Objective
from rotaframe.training.recipes import choose_recipe
from rotaframe.tuning.augmentation import NEVER_MIRRORED
from rotaframe.tuning.checkpoint import Position
from rotaframe.tuning.loading import BatchMaker
from rotaframe.tuning.sampling import Draw, Sampler

Candidate = tuple[Classifier, dict[str, float]]
"""A final classifier, and the settings that it stands for."""

_START_IMAGES_PER_CLASS = 12
_START_SHRINKAGE = 0.7
_BATCHES_TO_SETTLE_NORMS = 25
_REFIT_IMAGES_PER_CLASS = 64
# As a share of the time limit.
_LATEST_REFIT = 0.85
# A pass over this share of the images that training saw fits in the time that training leaves.
_QUICK_PASS = 0.1


class TunedTraining:
    """One method's run on one job. Building it checks the settings; `fit` does the work."""

    def __init__(self, job: Job) -> None:
        settings, machine = job.settings, job.machine
        encoder = job.encoder()
        assert encoder is not None
        self.job, self.encoder = job, encoder
        self.recipe = choose_recipe(settings).for_classes(len(job.splits["train"].classes))
        if encoder.backbone.expects.size_step != 1:
            self.recipe = replace(self.recipe, first_side=1.0)
        self._may_mirror = settings.mirror == "auto" and self.recipe.augment not in NEVER_MIRRORED
        encoder.mirror = self._may_mirror and self.recipe.mirror
        self.train, self.val = _split(job)
        self.sampler = Sampler(
            self.train.labels,
            self.recipe.batch_size,
            settings.seed,
            self.recipe.class_cap or None,
            machine.process,
            machine.processes,
        )
        missing_classes = len(self.train.classes) - len(self.sampler.counts)
        self.counts = torch.from_numpy(np.pad(self.sampler.counts, (0, missing_classes)))
        self.make_batch = BatchMaker(self.train, encoder.preprocessing, self.recipe.augment)
        self.conditioner: Conditioner | None = None
        self._val_features: Tensor | None = None
        tuning.choose_trained_blocks(encoder.backbone, settings)
        if settings.tune == "rotate":
            backbone = encoder.backbone
            tuning.rotate_backbone(backbone.network, settings, pretrained=backbone.pretrained)
            with seeded(0):  # A stand-in, so that a head that cannot be rotated is refused now.
                tuning.rotate_classifier(
                    job.method.learner(Task(nn.Identity(), 2, self.counts)), settings
                )

    def fit(
        self, checkpoint: Path, clock: Clock, on_epoch: Callable[[list[Any]], None] = lambda _: None
    ) -> Fit:
        job, settings, last = self.job, self.job.settings, self.recipe.last_augment
        with seeded(settings.seed):
            task = self._task(is_resuming=job.machine.agree(checkpoint.exists()))
            self.learner = job.method.learner(task).to(job.machine.device)
            tuning.rotate_classifier(self.learner, settings)
            position = Loop(
                Objective(self.learner, self.recipe, settings),
                tuning.make_optimizer(self.learner, self.recipe, settings),
                self.sampler,
                self._batches_for_learner(self.recipe.augment),
                self.recipe,
                checkpoint,
                job.machine,
                clock,
                self.validate,
                on_epoch,
                settings.stop_after,
                # The rest is for the last validation, and any second stage's pass over the data.
                share_of_time=0.93 if job.method.second_stage is None else 0.7,
                make_last_batch=self._batches_for_learner(last) if last else None,
            ).run()
        self.encoder.backbone = merge(self.encoder.backbone)
        return self._finish(position, clock)

    def _batches_for_learner(self, augmentation: str) -> BatchMaker:
        return replace(
            self.make_batch,
            augmentation=augmentation,
            second_view=self.learner.second_view,
            balanced_batch=self.learner.balanced_batch,
        )

    def _task(self, *, is_resuming: bool) -> Task:
        recipe, width = self.recipe, self.encoder.width
        task = Task(self.encoder, width, self.counts, recipe.projection or None, recipe.head_map)
        if not self.encoder.backbone.pretrained:
            return task
        if is_resuming:  # Only the shapes matter: the checkpoint holds the values.
            self.conditioner = Conditioner.blank(width)
            means = self.conditioner(torch.eye(len(self.counts), width))
        else:
            self.conditioner, means = self._closed_form_start()
        conditioned = nn.Sequential(self.encoder, self.conditioner)
        return replace(
            task, encoder=conditioned, width=means.shape[1], pretrained=True, means=means
        )

    def _closed_form_start(self) -> tuple[Conditioner, Tensor]:
        """Whiten the pretrained features and find the class means, from a few images a class."""
        self._settle_batch_norms()
        rows = at_most_per_class(self.train.labels, _START_IMAGES_PER_CLASS, self.job.settings.seed)
        sample = self.train.take(rows)
        features, labels = (
            self.encoder.encode(sample, self.job.machine),
            torch.tensor(sample.labels),
        )
        spread = Spread(features, labels, len(self.counts))
        conditioner = Conditioner(spread.whitening(_START_SHRINKAGE))
        return conditioner, conditioner(spread.means)

    @torch.no_grad()
    def _settle_batch_norms(self) -> None:
        """Bring running statistics to this data, so that the start fits what training sees."""
        if any(isinstance(module, nn.BatchNorm2d) for module in self.encoder.modules()):
            self.encoder.train()
            draws = replace(self.sampler, process=0).epoch(0)
            for step in range(_BATCHES_TO_SETTLE_NORMS):
                self.encoder(
                    self.make_batch(draws[step % len(draws)]).inputs.to(self.job.machine.device)
                )

    def validate(self) -> dict[str, float]:
        if self.val is None:
            return {}
        self._val_features = features = self.encoder.encode(self.val, self.job.machine)
        logits = self._for_raw_features(self.learner.classifier())(features)
        losses = F.cross_entropy(logits, torch.from_numpy(self.val.labels), reduction="none")
        return {
            "val_loss": float(balanced_weights(self.val.labels) @ losses.numpy()),
            "val_balanced_accuracy": balanced_accuracy(logits, self.val.labels),
        }

    def _finish(self, position: Position, clock: Clock) -> Fit:
        """Run any second stage, and keep the final classifier that validates best."""
        method, classifier = self.job.method, self.learner.classifier()
        if method.second_stage is not None:
            features, labels = self._one_epoch_of_features()
            classifier = method.second_stage(classifier, features, labels, self.job.settings.seed)
        strengths = method.decision.strengths
        candidates = [
            (
                self._for_raw_features(method.decision.apply(classifier, self.counts, strength)),
                {"strength": strength} if len(strengths) > 1 else {},
            )
            for strength in strengths
        ]
        if method.on_frozen and self.job.settings.refit == "auto":
            candidates = self._with_closed_form(candidates, position.step, clock)
        (classifier, chosen), held_out = candidates[0], None
        if (val := self.val) is not None:
            if self._val_features is None:  # The last epoch ended before an interruption.
                self._val_features = self.encoder.encode(val, self.job.machine)
            features = self._val_features
            classifier, chosen = max(
                candidates, key=lambda each: balanced_accuracy(each[0](features), val.labels)
            )
            if self._may_mirror and self.encoder.backbone.pretrained:
                features = self._mirror_if_it_pays(classifier, val, features)
            held_out = HeldOut("validation", val, classifier(features), features)
        return Fit(
            self.encoder, classifier, self.counts.numpy(), held_out, position.history, chosen
        )

    def _mirror_if_it_pays(self, classifier: Classifier, val: Manifest, plain: Tensor) -> Tensor:
        """Averaging with mirror images doubles the cost of predicting, so it must validate better.

        Returns the validation features, as the encoder gives them from now on.
        """
        averaged = (plain + self.encoder.encode(val, self.job.machine, flipped=True)) / 2
        before, after = (balanced_accuracy(classifier(x), val.labels) for x in (plain, averaged))
        say(f"Averaging with mirror images takes validation from {before:.1%} to {after:.1%}")
        self.encoder.mirror = self.job.machine.agree(after > before)
        return averaged if self.encoder.mirror else plain

    def _with_closed_form(
        self, trained: list[Candidate], steps: int, clock: Clock
    ) -> list[Candidate]:
        """Add a closed-form head. A blend goes first, which is kept if nothing is held out."""
        job, seed = self.job, self.job.settings.seed
        sample = self.train.take(
            at_most_per_class(self.train.labels, _REFIT_IMAGES_PER_CLASS, seed)
        )
        has_time = job.machine.agree(not clock.is_past(_LATEST_REFIT))
        is_quick = len(sample) <= _QUICK_PASS * steps * self.recipe.batch_size
        if self.recipe.blend and (has_time or is_quick):
            features, labels = self.encoder.encode(sample, job.machine), torch.tensor(sample.labels)
            return [(blend(trained[0][0], features, labels, self.counts), {"blend": 1}), *trained]
        if self.conditioner is not None and self.val is not None and has_time:
            folds = job.folds(sample, self.encoder.encode(sample, job.machine))
            selected = select_and_fit(job.method, folds, seed, clock)
            return [*trained, (selected.classifier, selected.chosen)]
        return trained

    def _one_epoch_of_features(self) -> tuple[Tensor, Tensor]:
        """What the head sees of one augmented view of each image, under any class cap."""
        cap, seed = self.recipe.class_cap or len(self.train), self.job.settings.seed
        sample = self.train.take(at_most_per_class(self.train.labels, cap, seed))
        load = partial(_augmented, replace(self.make_batch, manifest=sample), seed)
        features = self.encoder.encode_with(load, len(sample), self.job.machine)
        if self.conditioner is not None:
            features = self.conditioner.cpu()(features)
        return features, torch.from_numpy(sample.labels)

    def _for_raw_features(self, classifier: Classifier) -> Classifier:
        if self.conditioner is not None:
            classifier = self.conditioner.before(classifier)
        return classifier.adjusted(plus=bar_empty(self.counts))


def _augmented(make_batch: BatchMaker, seed: int, rows: np.ndarray) -> Tensor:
    return make_batch(Draw(rows, rows, seed + int(rows[0]))).inputs


def _split(job: Job) -> tuple[Manifest, Manifest | None]:
    train, settings = job.splits["train"], job.settings
    if "val" in job.splits:
        return train, job.splits["val"]
    mask = validation_mask(train.labels, settings.val_fraction, settings.split_seed, train.groups)
    if not mask.any():
        warn("No images are held out, so probabilities will not be calibrated.")
        return train, None
    say(f"Holding out {mask.sum():,} images for validation")
    return train.take(np.flatnonzero(~mask)), train.take(np.flatnonzero(mask))
