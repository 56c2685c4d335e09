"""A forecaster that trains on random windows, and is back-tested against repeating the last value.

pip install torch matplotlib
python examples/forecast.py
python examples/forecast.py sales.parquet --series store --time day --target sales
"""

import argparse
import math

import matplotlib.pyplot as plt
import numpy as np
import sheaf
import torch


def made_up(count=300):
    """A long table of noisy waves with trends."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(150, 400, count)
    series, time = np.repeat(np.arange(count), lengths), np.concatenate([np.arange(length) for length in lengths])
    level, period, trend = (rng.uniform(*ends, count)[series] for ends in [(10, 1000), (6, 30), (0, 0.003)])
    value = level * (1 + trend * time + 0.2 * np.sin(2 * np.pi * time / period) + rng.normal(0, 0.03, len(time)))
    return {"series": series, "time": time, "value": value}


def predict(network, batch):
    """The network sees and gives changes from the last value, in units of their usual size."""
    past, real = batch["past_y"], batch["past_y_mask"]
    changes = (past - past[:, -1:]) * real
    scale = (
        changes.abs().sum(1, keepdim=True) / real.sum(1, keepdim=True).clamp(min=1) + 0.01 * past[:, -1:].abs() + 1e-6
    )
    return past[:, -1:] + scale * network(torch.cat([changes / scale, real], 1)), scale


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
    parser.add_argument("source", nargs="?", help="a long table; by default one is made up")
    for name, default in dict(series="series", time="time", target="value", past=104, future=13, steps=6000).items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--plot", default="forecast.png")
    args = parser.parse_args()
    torch.manual_seed(0)

    columns = {"series": args.series, "time": args.time, "y": args.target}
    data = sheaf.Dataset(args.source or made_up(), columns=columns, group_by="series", order_by="time")

    def loader(batch_size, **anchors):
        windows = sheaf.Windows.forecast("y", past=args.past, future=args.future, **anchors)
        options = {"pad": sheaf.Pad(fill="edge"), "cast": {"y": "float32"}, "to": "torch"}
        return sheaf.Loader(data, batch_size, shuffle=True, windows=windows, **options)

    train = loader(256, sample="random", count=math.ceil(256 * args.steps / len(data)), holdout=args.future)
    layers = [torch.nn.Linear(2 * args.past, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(256, args.future))
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, len(train))
    for batch in train:
        forecast, scale = predict(network, batch)
        optimiser.zero_grad()
        error(forecast, batch, scale).backward()
        optimiser.step()
        schedule.step()

    (test,) = loader(len(data), sample="last")
    forecast = predict(network, test)[0].detach()
    plot(test, forecast, args.plot)
    print(f"trained on {train.stats.rows:,} windows; {train.stats.series_left_out} series were too short")
    print(f"held-out mean absolute error {error(forecast, test):.2f}, naive {error(test['past_y'][:, -1:], test):.2f}")


if __name__ == "__main__":
    main()
