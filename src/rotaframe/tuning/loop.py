"""The one training loop, for every method, backbone and device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.optim import Optimizer

from rotaframe.compute.clock import Clock
from rotaframe.compute.machine import Machine
from rotaframe.compute.prefetch import prefetch
from rotaframe.compute.seeding import seeded
from rotaframe.console import say, track
from rotaframe.errors import Diverged, InputError
from rotaframe.methods.batch import Batch
from rotaframe.tuning.checkpoint import Checkpoint, History, Position
from rotaframe.tuning.objective import Objective
from rotaframe.tuning.sampling import Draw, Sampler

SECONDS_BETWEEN_CHECKPOINTS = 60.0

# Reading the loss makes a GPU wait, so it is looked at only now and then.
STEPS_BETWEEN_LOOKS = 20
_NEAR_THE_END = 0.975

OnEpoch = Callable[[History], None]


@dataclass
class Loop:
    """Trains `objective(batch, progress)`. Run again after any interruption, it carries on."""

    objective: Objective
    optimizer: Optimizer
    sampler: Sampler
    make_batch: Callable[[Draw], Batch]
    checkpoint_path: Path
    machine: Machine
    clock: Clock
    validate: Callable[[], dict[str, float]] = dict
    on_epoch: OnEpoch = lambda history: None
    is_hopeless: Callable[[History], bool] = lambda history: False
    """Asked between epochs. It ends the run unfinished."""
    deadline: float | None = None
    """When the schedule must have ended."""
    make_last_batch: Callable[[Draw], Batch] | None = None
    """Takes the place of `make_batch` near the end."""
    validates_start: bool = False
    epochs_between_validations: int = 1
    """The last epoch is always validated."""

    def run(self) -> Position:
        self.recipe, stop_after = self.objective.options.recipe, self.objective.options.stop_after
        self._last_epoch = min(self.recipe.epochs, stop_after or self.recipe.epochs)
        self._peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        position = self._resume()
        self._started = self.clock.elapsed - position.seconds
        self._saved_at = self.clock.elapsed
        self._shared = self.machine.share(self.objective)
        try:
            while not (position.finished or self.machine.agree(self.is_hopeless(position.history))):
                self._run_epoch(position)
                self._end_epoch(position)
        except torch.linalg.LinAlgError as error:
            raise self._diverged(position) from error
        return position

    def _resume(self) -> Position:
        path, machine = self.checkpoint_path, self.machine
        saved = machine.agree(Checkpoint.read(path) if machine.is_main and path.exists() else None)
        if saved is None:
            start = self.validate() if self.validates_start else {}
            accuracy = start.get("val_balanced_accuracy")
            return Position(processes=machine.processes, start_accuracy=accuracy)
        processes = saved.position.processes
        if processes != machine.processes and not saved.position.finished:
            raise InputError(
                f"This run began on {processes} processes, and must resume on as many: "
                f"torchrun --nproc-per-node {processes} -m rotaframe resume RUN"
            )
        saved.restore(self.objective, self.optimizer)
        self.clock.add(saved.position.seconds)
        say(f"Continuing from step {saved.position.step:,}")
        return saved.position

    def _run_epoch(self, position: Position) -> None:
        epoch = len(position.history)
        done = position.step - epoch * self.sampler.steps
        draws = self.sampler.epoch(epoch)[done:]
        make_batch = self._batch_maker(epoch, done, position.progress)
        batches = zip(draws, prefetch(make_batch, draws, self.machine.workers), strict=True)
        label = f"Epoch {epoch + 1} of {self._last_epoch}"
        losses: list[Tensor] = []
        self.objective.train()
        for draw, batch in track(batches, label, self.sampler.steps, done):
            losses.append(self._step(batch, draw.seed, position.progress))
            position.step += 1
            position.progress = self._progress(position)
            if position.progress >= 1:
                break
            if position.step % STEPS_BETWEEN_LOOKS == 0:
                self._add_up(losses, position)
                is_due = self.clock.elapsed - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS
                if self.machine.agree(is_due):
                    self._save(position)
        self._add_up(losses, position)

    def _batch_maker(self, epoch: int, done: int, progress: float) -> Callable[[Draw], Batch]:
        """One for the whole epoch. `progress` runs ahead of the epochs under a time limit."""
        epochs = self.recipe.epochs
        began_at = max(epoch / epochs, progress - done / (epochs * self.sampler.steps))
        if self.make_last_batch is not None and began_at >= _NEAR_THE_END:
            return self.make_last_batch
        return self.make_batch

    def _step(self, batch: Batch, seed: int, progress: float) -> Tensor:
        share = self.recipe.schedule(progress, self.recipe.epochs)
        for group, peak in zip(self.optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = share * peak
        # Seeding every step means that a checkpoint needs no generator's state.
        with seeded(seed + 1, self.machine.device):
            with self.machine.autocast():
                loss = self._shared(batch.to(self.machine.device), progress)
            loss.backward()
            self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def _progress(self, position: Position) -> float:
        """The share of the steps taken, or more where the time limit needs the schedule hurried."""
        by_steps = position.step / (self.recipe.steps or self.recipe.epochs * self.sampler.steps)
        if self.deadline is None:
            return by_steps
        reached = max(by_steps, position.progress)
        if self.machine.processes > 1 and position.step % STEPS_BETWEEN_LOOKS:
            return reached  # Agreeing would make a GPU wait.
        allowed = max(self.deadline - self._started, 1e-9)
        return self.machine.agree(max(reached, (self.clock.elapsed - self._started) / allowed))

    def _add_up(self, losses: list[Tensor], position: Position) -> None:
        mine = float(torch.stack(losses).sum()) if losses else 0.0
        position.epoch_loss += sum(self.machine.gather(mine)) / self.machine.processes
        losses.clear()
        if not math.isfinite(position.epoch_loss):
            raise self._diverged(position)

    def _end_epoch(self, position: Position) -> None:
        self.machine.agree_on_buffers(self.objective)
        steps = position.step - len(position.history) * self.sampler.steps
        epoch, loss = len(position.history) + 1, position.epoch_loss / steps
        position.finished = position.progress >= 1 or epoch >= self._last_epoch
        is_due = position.finished or epoch % self.epochs_between_validations == 0
        figures = self.validate() if is_due else {}
        position.history.append({"epoch": epoch, "loss": loss, **figures})
        position.epoch_loss = 0.0
        self._save(position)
        self.on_epoch(position.history)
        accuracy = figures.get("val_balanced_accuracy")
        validation = "" if accuracy is None else f", balanced validation accuracy {accuracy:.1%}"
        say(f"Epoch {epoch} of {self._last_epoch}: loss {loss:.3f}{validation}")

    def _save(self, position: Position) -> None:
        position.seconds = self.clock.elapsed - self._started
        checkpoint = None
        if self.machine.is_main:
            checkpoint = Checkpoint.take(position, self.objective, self.optimizer)
        if not self.machine.agree(checkpoint and checkpoint.is_finite()):
            raise self._diverged(position)
        if checkpoint is not None:
            checkpoint.write(self.checkpoint_path)
        self._saved_at = self.clock.elapsed

    def _diverged(self, position: Position) -> Diverged:
        path = self.checkpoint_path
        kept = f" The last good checkpoint is kept in {path}." if path.exists() else ""
        return Diverged(
            f"The loss stopped being a finite number by step {position.step:,}. Train again with a "
            f"lower --lr (it was {self.recipe.lr:g}), or with --precision fp32.{kept}"
        )
