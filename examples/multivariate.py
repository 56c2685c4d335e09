"""Trains a linear forecaster on one multivariate series, with a 70/10/20 split and scaling fitted on the training set.

pip install torch
python examples/multivariate.py
python examples/multivariate.py ETTh1.csv --time date
"""

import argparse
import copy
import csv

import numpy as np
import sheaf
import torch

PAST, FUTURE = 96, 24


def write_synthetic(path, hours=4000):
    """Writes five noisy sensors with daily and slower seasonality, on very different scales."""
    rng, time = np.random.default_rng(0), np.arange(hours)[:, None]
    waves = np.sin(2 * np.pi * time / 24 + rng.uniform(0, 6, 5)) + np.sin(2 * np.pi * time / rng.uniform(50, 200, 5))
    values = (3 + waves + rng.normal(0, 0.1, waves.shape)) * 10.0 ** np.arange(5)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["date", *(f"sensor {at}" for at in range(5))])
        writer.writerows(
            [np.datetime64("2024-01-01T00:00:00") + 3600 * hour, *row] for hour, row in enumerate(values.round(3))
        )
    return path


def loaders(source, time):
    """Returns the training, validation and test loaders. Later splits use earlier ones as context."""
    series = sheaf.Dataset(source).group_by([], order_by=time)
    parts = series.stack("x", [name for name in series.spec if name != time]).scale("x").split_time(0.7, 0.8)
    windows = sheaf.Windows.forecast("x", past=PAST, future=FUTURE, min_past=PAST)
    return [sheaf.Loader(part, 64, shuffle=part is parts[0], windows=windows, to="torch") for part in parts]


def predict(model, past):
    """One linear map along time for every variable, applied to the changes from the last value."""
    return past[:, -1:] + model((past - past[:, -1:]).mT).mT


def squared_error(forecast, loader):
    errors = [(forecast(batch["past_x"]) - batch["future_x"]).square().mean((1, 2)).detach() for batch in loader]
    return torch.cat(errors).mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "source", nargs="?", help="one time step per row; by default a synthetic sensors.csv is written"
    )
    parser.add_argument("--time", default="date")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    torch.manual_seed(0)

    train, valid, test = loaders(args.source or write_synthetic("sensors.csv"), args.time)
    model, best = torch.nn.Linear(PAST, FUTURE), (float("inf"), None)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(args.epochs):
        for batch in train:
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(predict(model, batch["past_x"]), batch["future_x"]).backward()
            optimiser.step()
        best = min(
            best,
            (squared_error(lambda past: predict(model, past), valid), copy.deepcopy(model)),
            key=lambda pair: pair[0],
        )

    error, naive = (
        squared_error(forecast, test) for forecast in (lambda past: predict(best[1], past), lambda past: past[:, -1:])
    )
    print(f"test mean squared error {error:.3f}, naive {naive:.3f}")


if __name__ == "__main__":
    main()
