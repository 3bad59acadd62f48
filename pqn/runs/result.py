"""The results of an experiment."""

import functools
import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from pqn.agents import loop
from pqn.config import Config, match_name, parse_int
from pqn.report.statistics import score_table
from pqn.runs.experiment import label
from pqn.runs.history import History, Timing
from pqn.runs.policy import Policy
from pqn.runs.scoring import evaluate_together
from pqn.runs.snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pqn.report.curves import Curves

_CUT = "evaluation episodes were cut at eval_max_steps, and count what they had by then"


class Result:
    """Arrays are [runs] or [runs, points]; sweep points are outermost and seeds innermost.

    Attributes:
        runs: Each run's seed and swept values.
        final_returns: The final greedy policy's mean return; NaN if diverged, unfinished or not evaluated.
        metrics: Curves by name. A value that was not measured at a point is NaN.
        seconds: Training time at each point, shared by the runs that were on the devices together.
        diverged: Whether each run turned non-finite.
        finished: Whether each run has used its budget.
        params: Each run's Flax variables, as `network.apply` takes them.
        config: The settings; in a sweep, those of run 0.
    """

    def __init__(self, history: History, folder: Path | None = None) -> None:
        self._history, self._experiment = history, history.experiment
        experiment, runs = history.experiment, range(history.experiment.num_runs)
        self._points_done = np.array([history.points_done(run) for run in runs])
        curves = {
            "env_steps": np.stack([experiment.group(run).schedule.env_steps for run in runs]),
            **history.curves,
        }
        self.metrics: dict[str, NDArray[Any]] = {name: x[:, : self._points_done.max()] for name, x in curves.items()}
        self.seconds: NDArray[np.float64] = self.metrics.pop("seconds")
        self.runs: list[dict[str, Any]] = [experiment.describe(run) for run in runs]
        self.final_returns: NDArray[np.float64] = history.curves["eval_return"][:, -1].copy()
        self.diverged: NDArray[np.bool_] = np.asarray(history.curves["diverged"].any(1))
        self.finished: NDArray[np.bool_] = self._points_done == experiment.num_points
        self.params: list[Any] = history.variables
        self.config: Config = experiment.points[0].config
        self.env_name: str = experiment.task.name
        self.env_params: Any = experiment.task.params
        self.timing: Timing = history.timing
        self.backend: str = " and ".join(history.backends)
        self.device: str = ", ".join(
            kind if n == 1 else f"{n} × {kind}" for kind, n in Counter(history.devices).items()
        )
        self.folder = folder

    def snapshot(self, run: int = 0) -> Snapshot:
        return Snapshot.of(self._history, run)

    def policy(self, run: int = 0) -> Policy:
        """A pure function from observations to greedy actions."""
        return Policy(self.snapshot(run))

    def q_values(self, observation: Any, run: int = 0, *, state: Any = None, action: Any = None) -> Array:
        """[..., actions], in the environment's reward units.

        A recurrent run takes its policy's `state`, by default an episode's first. A continuous one gives
        [..., 1], the value of `action`, by default the actor's own.
        """
        return self.policy(run).q_values(observation, state if action is None else action)

    def evaluate(self, episodes: int = 128, seed: int = 0) -> NDArray[np.float64]:
        """[runs, episodes] returns of fresh greedy episodes; NaN for a run that diverged or has not started."""
        episodes, key = parse_int("episodes", episodes, 1, 1e6), jax.random.key(parse_int("seed", seed))
        returns, cut = np.full((len(self.runs), episodes), np.nan), 0
        for group in self._experiment.groups:
            if runs := [run for run in group.runs if self.params[run] is not None and not self.diverged[run]]:
                evaluation = evaluate_together([self.snapshot(run) for run in runs], episodes, key)
                returns[runs], cut = evaluation.returns, cut + int(evaluation.cut.sum())
        if cut:
            warnings.warn(f"{cut:,} {_CUT}.", stacklevel=2)
        return returns

    def play(self, path: str | os.PathLike[str], run: int = 0, seed: int = 0, max_steps: int = 1000) -> float:
        """Write a GIF of one greedy episode, and return what it scored."""
        from pqn.report.animation import write_gif

        snapshot = self.snapshot(run)
        observations, states, total = snapshot.episode(parse_int("seed", seed), parse_int("max_steps", max_steps, 1))
        task = loop.task_of(snapshot.agent, snapshot.hyper)
        render = getattr(task.env, "render", None)
        drawings = render and [functools.partial(render, getattr(s, "env_state", s), task.params) for s in states]
        write_gif(Path(path), task.name, observations, drawings)
        return total

    def to_dataframe(self) -> Any:
        """A pandas frame with a row for each run and point."""
        import pandas

        runs, points = np.nonzero(np.arange(self.seconds.shape[1]) < self._points_done[:, None])
        identities = pandas.DataFrame(self.runs).rename_axis("run").iloc[runs].reset_index()
        return identities.assign(
            **{name: x[runs, points] for name, x in {**self.metrics, "seconds": self.seconds}.items()}
        )

    def plot(self, metric: str = "train_return", **options: Any) -> "Figure":
        """Learning curves, one for each sweep point. The options are those of `pqn.plot`."""
        return plot({"": self}, metric, **options)

    def scores(self, returns: NDArray[np.float64], heading: str) -> str:
        """One return per run, as the mean and interval of each sweep point, best first."""
        return score_table(
            heading,
            {name: (returns[runs], self.diverged[runs]) for name, runs in self._sweep_points().items()},
        )

    def summary(self) -> str:
        experiment, timing = self._experiment, self.timing
        steps = self._history.updates * [experiment.point(run).config.rollout_size for run in range(len(self.runs))]
        each = f"{steps.max():,}" if steps.min() == steps.max() else f"{steps.min():,} to {steps.max():,}"
        count, widths = _counted(len(self.runs), "run"), {point.config.num_envs for point in experiment.points}
        envs = f" on {_counted(widths.pop(), 'environment')}" if len(widths) == 1 else ""
        lines = [
            f"{self.env_name}: {count} of {each} steps{envs}",
            self.scores(self.final_returns, "Final return"),
            f"Device {self.device}, backend {self.backend}",
            f"Compile {timing.compile_s:.1f} s, training {timing.train_s:.1f} s "
            f"({steps.sum() / timing.train_s:,.0f} steps/s), evaluation {timing.eval_s:.1f} s",
        ]
        if cut := int(np.nansum(self._history.curves["eval_cut"][~self.diverged, -1])):
            lines.append(f"{cut:,} final {_CUT}")
        if not self.finished.all():
            lines.append(f"{(~self.finished).sum():,} of {count} unfinished: `pqn resume` continues")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()

    def _sweep_points(self) -> dict[str, slice]:
        seeds = len(self._experiment.seeds)
        return {
            label(point.values): slice(i * seeds, (i + 1) * seeds) for i, point in enumerate(self._experiment.points)
        }

    def _curves(self, name: str, metric: str, x: str) -> list["Curves"]:
        from pqn.report.curves import Curves

        xs = self.seconds if x == "seconds" else self.metrics["env_steps"]
        ys = self.metrics[match_name(metric, self.metrics, "metric")]
        return [
            Curves(
                ", ".join(filter(None, (name, point))) or self.env_name,
                xs[runs],
                ys[runs].astype(float),
                self.diverged[runs],
            )
            for point, runs in self._sweep_points().items()
        ]


def plot(
    results: Mapping[str, Result] | Sequence[Result] | Result,
    metric: str = "train_return",
    *,
    x: str = "steps",
    statistic: str = "mean",
    path: str | os.PathLike[str] | None = None,
    ax: Any = None,
) -> "Figure":
    """Learning curves of several results, one for each result and sweep point.

    Args:
        results: Results by their labels, or a list of them.
        metric: A key of `Result.metrics`.
        x: "steps" or "seconds".
        statistic: "mean" or "iqm" (interquartile mean), with a 95% bootstrap interval; or "seeds", one by one.
        path: A .png, .svg or .pdf file to write.
        ax: Matplotlib axes to draw on.
    """
    from pqn.report.curves import STATISTICS, draw_curves

    if isinstance(results, Result):
        results = {"": results}
    if not isinstance(results, Mapping):
        results = {str(result.folder or f"{i + 1}: {result.env_name}"): result for i, result in enumerate(results)}
    x, statistic = match_name(x, ("steps", "seconds"), "x"), match_name(statistic, STATISTICS, "statistic")
    curves = [curve for name, result in results.items() for curve in result._curves(name, metric, x)]
    title = ", ".join(dict.fromkeys(result.env_name for result in results.values()))
    x_label = "Training time (s)" if x == "seconds" else "Environment steps"
    return draw_curves(curves, statistic, title, x_label, metric, None if path is None else Path(path), ax)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
