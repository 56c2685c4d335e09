"""Trains a forecaster on a raw CSV with gaps, back-tests it by date, and writes a dated forecast.

pip install torch matplotlib
python examples/forecast.py
python examples/forecast.py sales.csv --series store --time day --target sales --every 1d
"""

import argparse
import csv

import matplotlib.pyplot as plt
import numpy as np
import sheaf
import torch


def write_synthetic(path, count=100, days=400):
    """Writes shops that open on different days, with weekly and slower seasonality. One row in twenty is missing."""
    rng = np.random.default_rng(0)
    level = rng.uniform(10, 1000, count)
    period = rng.uniform(15, 40, count)
    opens = rng.integers(0, 150, count)
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["series", "time", "value"])
        for day in range(days):
            shape = 1 + 0.3 * (day % 7 >= 5) + 0.2 * np.sin(2 * np.pi * day / period) + rng.normal(0, 0.03, count)
            shops = np.flatnonzero((opens <= day) & (rng.random(count) > 0.05))
            date = np.datetime64("2024-01-01") + day
            writer.writerows((f"shop {shop}", date, round(level[shop] * shape[shop], 2)) for shop in shops)
    return path


def predict(network, batch):
    """The network's inputs and outputs are changes from the last value, scaled by their mean absolute size."""
    past, real = batch["past_y"], batch["past_y_mask"]
    changes = (past - past[:, -1:]) * real
    scale = changes.abs().sum(1, True) / real.sum(1, True).clamp(min=1) + 0.01 * past[:, -1:].abs() + 1e-6
    weekday = torch.nn.functional.one_hot(batch["future_weekday"][:, 0], 7)
    return past[:, -1:] + scale * network(torch.cat([changes / scale, real, weekday], 1)), scale


def error(forecast, batch, scale=1):
    return ((forecast - batch["future_y"]) / scale).abs()[batch["future_y_mask"]].mean()


def plot(batch, forecast, path):
    figure, panels = plt.subplots(4, figsize=(8, 9), layout="tight")
    for panel, row in zip(panels, np.linspace(0, len(forecast) - 1, 4, dtype=int), strict=True):
        past, future = batch["past_y"][row], batch["future_y"][row]
        panel.plot(range(-len(past), len(future)), torch.cat([past, future]), label="actual")
        panel.plot(forecast[row], label="forecast")
    panels[0].legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", help="a long-format table; by default a synthetic shops.csv is written")
    defaults = dict(series="series", time="time", target="value", every="1d", past=84, future=14, steps=3000)
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--cut", default=0.9, help="the first date of the back-test; by default the last tenth")
    parser.add_argument("--plot", default="forecast.png")
    parser.add_argument("--out", default="forecast.csv")
    args = parser.parse_args()
    torch.manual_seed(0)

    columns = {"series": args.series, "time": args.time, "y": args.target}
    source = args.source or write_synthetic("shops.csv")
    data = sheaf.Dataset(source, columns=columns).group_by("series", order_by="time", every=args.every)
    train, test = data.calendar("weekday").split_time(args.cut)

    def loader(part, batch_size, known=("weekday",), to="torch", **anchors):
        windows = sheaf.Windows.forecast("y", past=args.past, future=args.future, known=list(known), **anchors)
        return sheaf.Loader(part, batch_size, windows=windows, pad=sheaf.Pad(fill="edge"), cast={"y": "float32"}, to=to)

    layers = [torch.nn.Linear(2 * args.past + 7, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(256, args.future))
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, args.steps)
    for batch in loader(train.drop("series"), 256, sample="random", total=256 * args.steps):
        forecast, scale = predict(network, batch)
        optimiser.zero_grad()
        error(forecast, batch, scale).backward()
        optimiser.step()
        schedule.step()
    network.requires_grad_(False)

    # The appended future steps have dates and weekdays, but no target value.
    ahead = data.extend(args.future).calendar("weekday")
    (batch,) = loader(ahead, len(ahead), known=("weekday", "time"), to="numpy", sample="next")
    numbers = {name: torch.from_numpy(batch[name]) for name in ("past_y", "past_y_mask", "future_weekday")}
    with open(args.out, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([args.series, args.time, args.target])
        for name, dates, values in zip(
            batch["series"], batch["future_time"], predict(network, numbers)[0], strict=True
        ):
            writer.writerows((name, date, f"{value:.2f}") for date, value in zip(dates, values, strict=True))

    (batch,) = loader(test, 10**5, stride=args.future)
    forecast = predict(network, batch)[0]
    plot(batch, forecast, args.plot)
    print(f"wrote {args.out} and {args.plot}")
    print(
        f"back-test mean absolute error {error(forecast, batch):.2f}, naive {error(batch['past_y'][:, -1:], batch):.2f}"
    )


if __name__ == "__main__":
    main()
