"""The tables of `accuracy.py`, each figure with its Monte Carlo standard error."""

import numpy as np
from accuracy_populations import POPULATIONS

RECOMMENDED = "ensemble, aipw with ensemble"
RESAMPLES = 1_000


def report(results):
    truths = {name: made(4_000_000, np.random.default_rng(2**32))[1].mean() for name, made in POPULATIONS.items()}
    truth = results["population"].map(truths)
    results = results.assign(
        error=results["estimate"] - truth, covered=((results["lower"] <= truth) & (truth <= results["upper"])) * 100.0
    )
    # Each is (draws, populations).
    errors, covered = (
        {
            name: rows.pivot_table(value, "seed", "population")[list(POPULATIONS)].dropna()
            for name, rows in results.groupby("analysis", sort=False)
        }
        for value in ("error", "covered")
    )

    def rmse_row(name):
        own, ours = errors[name].align(errors.get(RECOMMENDED, errors[name]), join="inner")
        draws = np.random.default_rng(0).integers(len(own), size=(RESAMPLES, len(own)))  # Both share each resample.
        resampled = own.to_numpy()[draws], ours.to_numpy()[draws]
        cells = map(with_error, rmse(own.to_numpy()), rmse(resampled[0]).std(axis=0))
        return [len(own), *cells, with_error(overall(own.to_numpy(), ours.to_numpy()), overall(*resampled).std())]

    def coverage_row(name):
        columns = [*covered[name].to_numpy().T, covered[name].to_numpy().ravel()]
        return [f"{own.mean():.0f} ± {own.std() / np.sqrt(len(own)):.0f}" for own in columns]

    def bias_row(name):
        return map(with_error, errors[name].mean(), errors[name].sem())

    show("Root mean squared error", ["Draws", *POPULATIONS, "Overall"], {name: rmse_row(name) for name in errors})
    show("Coverage of the 95% interval, in %", [*POPULATIONS, "All"], {name: coverage_row(name) for name in errors})
    show("Bias", list(POPULATIONS), {name: bias_row(name) for name in errors})


def rmse(errors):
    return np.sqrt(np.square(errors).mean(axis=-2))


def overall(errors, recommended):
    """The geometric mean, over the populations, of the ratio to the recommended analysis's error."""
    return np.exp(np.log(rmse(errors) / rmse(recommended)).mean(axis=-1))


def with_error(value, error):
    decimals = 3 if abs(value) < 0.2 else 2 if abs(value) < 5 else 1
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def show(title, heads, rows):
    lines = [["Analysis", *heads], ["---"] * (len(heads) + 1), *([name, *cells] for name, cells in rows.items())]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, cells))} |" for cells in lines), sep="\n")
