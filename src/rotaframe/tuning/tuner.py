"""Training an encoder with its head, from scratch or from pretrained weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rotaframe.compute.clock import Clock, Deadlines
from rotaframe.compute.machine import Machine
from rotaframe.compute.seeding import seeded
from rotaframe.console import say
from rotaframe.data.class_sizes import balanced_weights
from rotaframe.data.samples import Samples
from rotaframe.data.splits import at_most_per_class
from rotaframe.decide.calibration import fit_inverse_temperature
from rotaframe.decide.held_out import HeldOut
from rotaframe.encoders.extraction import extract
from rotaframe.encoders.images import MIRRORED, PLAIN, ImageEncoder
from rotaframe.encoders.texts import TextEncoder
from rotaframe.evaluation.metrics import balanced_accuracy
from rotaframe.heads.stack import Stack
from rotaframe.methods.blending import blend
from rotaframe.methods.classifier import Classifier
from rotaframe.methods.fit import Fit
from rotaframe.methods.frozen import FrozenFeatures
from rotaframe.methods.learner import Task
from rotaframe.methods.method import Method
from rotaframe.methods.whitening import Whitener
from rotaframe.nn.prior import bar_empty
from rotaframe.nn.rotate import merge
from rotaframe.tuning import parameters
from rotaframe.tuning.checkpoint import History, Position
from rotaframe.tuning.finish import Candidate, best_candidate, lost_ground, mirroring_pays
from rotaframe.tuning.loading import BatchMaker
from rotaframe.tuning.loop import Loop, OnEpoch
from rotaframe.tuning.mirroring import mirroring_merges_classes
from rotaframe.tuning.objective import Objective
from rotaframe.tuning.options import TuningOptions
from rotaframe.tuning.sampling import Draw, Sampler
from rotaframe.tuning.start import closed_form_start, fix_batch_norms, settle_batch_norms

_REFIT_SAMPLES_PER_CLASS = 64
# A pass over this share of the samples that training saw fits in the time that training leaves.
_QUICK_PASS = 0.1


class Tuner:
    """One method's training of one encoder, which it changes. Building it checks the options."""

    def __init__(
        self,
        encoder: ImageEncoder | TextEncoder,
        method: Method,
        train: Samples,
        val: Samples | None,
        options: TuningOptions,
        machine: Machine,
        deadlines: Deadlines,
    ) -> None:
        self.encoder, self.method, self.train, self.val = encoder, method, train, val
        self.options, self.machine, self.deadlines = options, machine, deadlines
        recipe, backbone = options.recipe, encoder.backbone
        encoder.to(machine.device)
        shares = (recipe.class_cap or None, machine.process, machine.processes)
        self.sampler = Sampler(train.labels, recipe.batch_size, options.seed, *shares)
        missing_classes = len(train.classes) - len(self.sampler.counts)
        self.counts = torch.from_numpy(np.pad(self.sampler.counts, (0, missing_classes)))
        self.make_batch = BatchMaker(train, encoder.preprocess, recipe.augment)
        self.whitener: Whitener | None = None
        self._val_features: Tensor | None = None
        parameters.choose_trained_blocks(backbone, options)
        parameters.rotate_backbone(backbone.network, options, pretrained=backbone.pretrained)
        with seeded(0):  # A stand-in, so that a head that cannot be rotated is refused now.
            stand_in = method.learner(Task(nn.Identity(), 2, self.counts))
            parameters.rotate_classifier(stand_in, options)

    def fit(self, checkpoint: Path, clock: Clock, on_epoch: OnEpoch = lambda _: None) -> Fit:
        return self.finish(self.run(checkpoint, clock, on_epoch), clock)

    def run(
        self,
        checkpoint: Path,
        clock: Clock,
        on_epoch: OnEpoch,
        is_hopeless: Callable[[History], bool] = lambda history: False,
    ) -> Position:
        """Take the gradient steps. The position is unfinished only if they became hopeless."""
        options, machine, recipe = self.options, self.machine, self.options.recipe
        if isinstance(self.encoder, ImageEncoder):
            self._choose_mirroring(self.encoder)
        with seeded(options.seed):
            task = self._task(is_resuming=machine.agree(checkpoint.exists()))
            self.learner = self.method.learner(task).to(machine.device)
            parameters.rotate_classifier(self.learner, options)
            make_batch = replace(
                self.make_batch,
                second_view=self.learner.second_view,
                balanced_batch=self.learner.balanced_batch,
            )
            last = recipe.last_augment
            return Loop(
                Objective(self.learner, options),
                parameters.make_optimizer(self.learner, options),
                self.sampler,
                make_batch,
                checkpoint,
                machine,
                clock,
                self.validate,
                on_epoch,
                is_hopeless,
                self.deadlines.schedule,
                make_last_batch=replace(make_batch, augmentation=last) if last else None,
                validates_start=task.pretrained,
            ).run()

    def validate(self) -> dict[str, float]:
        if self.val is None:
            return {}
        self._val_features = features = extract(self.encoder, self.val, self.machine)
        logits = self._for_raw_features(self.learner.classifier())(features)
        losses = F.cross_entropy(logits, torch.from_numpy(self.val.labels), reduction="none")
        return {
            "val_loss": float(balanced_weights(self.val.labels) @ losses.numpy()),
            "val_balanced_accuracy": balanced_accuracy(logits, self.val.labels),
        }

    def finish(self, position: Position, clock: Clock) -> Fit:
        """Run any second stage, and keep the final classifier that validates best."""
        encoder, val, counts = self.encoder, self.val, self.counts.numpy()
        encoder.backbone = merge(encoder.backbone)
        trained = self._trained_heads()
        candidates = [Candidate(Stack.of(head.finished()), chosen) for head, chosen in trained]
        if self.method.closed_form and self.options.may_refit:
            candidates = self._with_closed_form(candidates, trained[0][0], position.step, clock)
        if val is None:
            classifier, chosen, _ = candidates[0]
            return Fit([encoder], classifier, counts, None, position.history, chosen)
        if self._val_features is None:  # The last epoch came before an interruption.
            self._val_features = extract(encoder, val, self.machine)
        features = self._val_features.numpy()
        classifier, chosen, _ = best_candidate(candidates, features, val.labels)
        may_mirror = self.options.may_mirror and self.make_batch.mirrors
        if may_mirror and encoder.backbone.pretrained and isinstance(encoder, ImageEncoder):
            flipped = extract(encoder.with_views(["mirror"]), val, self.machine)
            averaged = (features + flipped.numpy()) / 2
            pays = self.machine.agree(mirroring_pays(classifier, features, averaged, val.labels))
            encoder.views, features = (MIRRORED, averaged) if pays else (PLAIN, features)
        logits = classifier.logits(features)
        scale = fit_inverse_temperature(logits, val.labels, balanced=not self.method.keeps_prior)
        classifier = classifier.adjusted(times=scale)
        held_out = HeldOut("validation", val, scale * logits, features)
        failures = lost_ground(position.start_accuracy, balanced_accuracy(logits, val.labels))
        return Fit([encoder], classifier, counts, held_out, position.history, chosen, failures)

    def _choose_mirroring(self, encoder: ImageEncoder) -> None:
        options, machine = self.options, self.machine
        checks = options.checks_mirroring and machine.is_main
        if machine.agree(checks and mirroring_merges_classes(self.train, encoder.preprocess)):
            say("Left and right tell these classes apart, so no image will be mirrored")
            self.make_batch = replace(self.make_batch, mirrors=False)
        averages = options.may_mirror and options.recipe.mirror and self.make_batch.mirrors
        encoder.views = MIRRORED if averages else PLAIN

    def _task(self, *, is_resuming: bool) -> Task:
        encoder, recipe, width = self.encoder, self.options.recipe, self.encoder.width
        task = Task(encoder, width, self.counts, recipe.projection or None, recipe.head_map)
        if not encoder.backbone.pretrained:
            return task
        if recipe.fixed_norms:
            fix_batch_norms(encoder)
        if is_resuming:  # Only the shapes matter: the checkpoint holds the values.
            self.whitener = Whitener.blank(width)
            means = self.whitener(torch.eye(len(self.counts), width))
        else:
            if not recipe.fixed_norms:
                draws = replace(self.sampler, process=0).epoch(0)
                settle_batch_norms(encoder, draws, self.make_batch, self.machine)
            self.whitener, means = closed_form_start(
                encoder, self.train, self.machine, self.options.seed
            )
        whitened = nn.Sequential(encoder, self.whitener)
        return replace(task, encoder=whitened, width=means.shape[1], pretrained=True, means=means)

    def _trained_heads(self) -> list[tuple[Classifier, dict[str, float]]]:
        """The head after any second stage, under each strength of the method's decision."""
        classifier, decision = self.learner.classifier(), self.method.decision
        if stage := self.method.second_stage:
            classifier = stage(classifier, *self._one_epoch_of_features(), self.options.seed)
        heads = {tau: decision.apply(classifier, self.counts, tau) for tau in decision.strengths}
        return [(self._for_raw_features(head), decision.named(tau)) for tau, head in heads.items()]

    def _with_closed_form(
        self, trained: list[Candidate], head: Classifier, steps: int, clock: Clock
    ) -> list[Candidate]:
        """Add a closed-form head. A blend goes first, which is kept if nothing is held out."""
        options, machine = self.options, self.machine
        few = self._at_most(_REFIT_SAMPLES_PER_CLASS)
        has_time = machine.agree(not clock.is_past(self.deadlines.refit))
        is_quick = len(few) <= _QUICK_PASS * steps * options.recipe.batch_size
        if options.recipe.blend and (has_time or is_quick):
            features, labels = extract(self.encoder, few, machine), torch.tensor(few.labels)
            blended = Stack.of(blend(head, features, labels, self.counts).finished())
            return [Candidate(blended, {"blend": 1}, is_expected_to_win=True), *trained]
        if self.whitener is None or self.val is None or not has_time:
            return trained
        matrix = extract(self.encoder, few, machine).numpy()
        frozen = FrozenFeatures([self.encoder], few, matrix, options.split_seed)
        fit = frozen.fit(self.method, options.seed, clock=clock, deadline=self.deadlines.search)
        return [*trained, Candidate(fit.classifier, fit.chosen)]

    def _one_epoch_of_features(self) -> tuple[Tensor, Tensor]:
        """What the head sees of one augmented view of each image, under any class cap."""
        sample = self._at_most(self.options.recipe.class_cap or len(self.train))
        load = partial(_augmented, replace(self.make_batch, samples=sample), self.options.seed)
        features = extract(self.encoder, sample, self.machine, load)
        if self.whitener is not None:
            features = self.whitener.cpu()(features)
        return features, torch.from_numpy(sample.labels)

    def _at_most(self, per_class: int) -> Samples:
        return self.train.take(at_most_per_class(self.train.labels, per_class, self.options.seed))

    def _for_raw_features(self, classifier: Classifier) -> Classifier:
        if self.whitener is not None:
            classifier = self.whitener.before(classifier)
        return classifier.adjusted(plus=bar_empty(self.counts))


def _augmented(make_batch: BatchMaker, seed: int, rows: np.ndarray) -> Tensor:
    return make_batch(Draw(rows, rows, seed + int(rows[0]))).inputs
