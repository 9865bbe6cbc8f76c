"""Compares the shipped `urlb` runs in bfloat16 with those of the same task and seed in float32."""

from pathlib import Path

import pandas as pd
from scipy import stats

SHIPPED = Path(__file__).resolve().parents[1] / "results/baselines"
PROTOCOLS = {"float32": "urlb", "bfloat16": "urlb+precision=bfloat16"}


def load_pairs() -> pd.DataFrame:
    """Returns the normalised scores with a column per precision, by agent, task and seed."""
    tables = {
        precision: pd.read_csv(SHIPPED / name / "scores.csv", index_col=["agent", "task", "seed"])
        for precision, name in PROTOCOLS.items()
    }
    scores = {precision: table["normalized_score"] for precision, table in tables.items()}
    return pd.concat(scores, axis=1, join="inner")


def main() -> None:
    pairs = load_pairs()
    test = stats.ttest_rel(pairs["bfloat16"], pairs["float32"])
    low, high = test.confidence_interval()
    means = pairs.mean()
    print(pairs.round(3).to_string())
    print(
        f"{len(pairs)} pairs. Mean in float32: {means['float32']:.3f}; in bfloat16: "
        f"{means['bfloat16']:.3f}. 95% t-interval of the change: [{low:+.3f}, {high:+.3f}]."
    )


if __name__ == "__main__":
    main()
