"""The time that the default presets take, against rejax's time for the paper's work.

    python -m benchmarks.time_to_score [ENV ...] [--seeds 8] [--plot FILE]

All seeds train at once in each. The plot is greedy return against training time, for both of pqn's presets.
"""

import argparse
import time
from pathlib import Path

from matplotlib import pyplot

import pqn
from benchmarks.common import Report
from benchmarks.peer import compile_rejax
from benchmarks.scores import FIRST_SEED
from pqn.report.statistics import score

# Mean final greedy returns of the authors' code, purejaxql at commit 47af6d7, with the paper's settings.
PAPER_SCORES = {
    "CartPole-v1": 499.4,
    "Acrobot-v1": -87.2,
    "Asterix-MinAtar": 72.6,
    "Breakout-MinAtar": 85.5,
    "Freeway-MinAtar": 66.3,
    "SpaceInvaders-MinAtar": 158.8,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "envs", nargs="*", metavar="ENV", default=["CartPole-v1", "Acrobot-v1"], help=", ".join(PAPER_SCORES)
    )
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--out", type=Path, default="benchmark-time-to-score.json")
    arguments = parser.parse_args()
    options = {"seeds": range(FIRST_SEED, FIRST_SEED + arguments.seeds), "num_evals": 20, "progress": False}

    report = Report(arguments.out, "Environment", "purejaxql's score", "pqn's score", "rejax (s)", "pqn (s)", "Ratio")
    figure, axes = pyplot.subplots(
        1, len(arguments.envs), figsize=(5 * len(arguments.envs), 3.6), squeeze=False, layout="constrained"
    )
    for env, ax in zip(arguments.envs, axes[0], strict=True):
        fast = pqn.train(env, "fast", **options)
        train_rejax = compile_rejax(env, pqn.preset(env, "paper"), arguments.seeds)
        start = time.perf_counter()
        train_rejax()
        theirs, ours = time.perf_counter() - start, fast.timing.train_s
        record = {"env": env, "returns": fast.final_returns.tolist(), "rejax_s": theirs, "pqn_s": ours}
        times = (f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}×")
        report.add(record, env, PAPER_SCORES.get(env, ""), score(fast.final_returns), *times)
        if arguments.plot:
            pqn.plot({"fast": fast, "paper": pqn.train(env, "paper", **options)}, "eval_return", x="seconds", ax=ax)
            ax.axvline(theirs, color="grey", linestyle=":")
            ax.annotate(
                "rejax finishes the paper's work",
                (theirs, 0.97),
                xycoords=("data", "axes fraction"),
                rotation=90,
                ha="left",
                va="top",
                color="grey",
            )
            ax.set_xscale("log")
    if arguments.plot:
        figure.savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
