"""A dated forecast from three files laid out like M5's: wide daily sales, a calendar, and weekly prices.

pip install torch
python examples/retail.py
python examples/retail.py m5 --sales sales_train_evaluation.csv
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import sheaf
import torch

PAST, FUTURE = 56, 28


def write_csv(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_synthetic(folder, items=60, days=420):
    """Items that sell more at weekends, on SNAP days and when discounted. Some go on sale late."""
    rng = np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    # The calendar and the prices continue through the forecast horizon.
    day = np.arange(days + FUTURE)
    dates, weeks, snap = np.datetime64("2011-01-29") + day, 11101 + day // 7, day % 30 < 10
    calendar = zip(dates, weeks, (f"d_{number}" for number in day + 1), snap.astype(int), strict=True)
    write_csv(folder / "calendar.csv", ["date", "wm_yr_wk", "d", "snap_CA"], calendar)
    sales, prices = [], []
    for item in range(items):
        keys, first_week = [f"FOODS_1_{item // 2:03}", f"CA_{item % 2 + 1}"], rng.integers(10) * (item % 3 == 0)
        discount, price = rng.choice([1, 1, 0.7], len(day) // 7), rng.uniform(1, 9)
        prices += [
            [*keys[::-1], 11101 + week, round(price * discount[week], 2)] for week in range(first_week, len(discount))
        ]
        rate = rng.uniform(20, 200) * (1 + 0.5 * (day % 7 < 2) + 0.3 * snap) / discount[day // 7] ** 2
        sales.append(["_".join(keys), *keys, *rng.poisson(rate * (day // 7 >= first_week))[:days]])
    write_csv(folder / "sell_prices.csv", ["store_id", "item_id", "wm_yr_wk", "sell_price"], prices)
    write_csv(
        folder / "sales_train_validation.csv",
        ["id", "item_id", "store_id", *(f"d_{n + 1}" for n in range(days))],
        sales,
    )
    return folder


def predict(network, batch):
    """The scaled sales of each future day, from the scaled past and that day's covariates."""
    tensors = {
        name: torch.as_tensor(batch[name]).float()
        for name in batch
        if name.endswith(("sales", "price", "snap", "mask"))
    }
    usual_price = tensors["past_sell_price"].sum(1, True) / tensors["past_sell_price_mask"].sum(1, True).clamp(min=1)
    price = (tensors["future_sell_price"] / usual_price.clamp(min=0.01)).clamp(max=2)
    weekday = torch.nn.functional.one_hot(torch.as_tensor(batch["future_weekday"]), 7)
    past = tensors["past_sales"][:, None].expand(-1, FUTURE, -1)
    return network(torch.cat([past, price[..., None] - 1, tensors["future_snap"][..., None], weekday], 2))[..., 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help="by default, synthetic files are written to m5/")
    parser.add_argument("--sales", default="sales_train_validation.csv")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", default="forecast.csv")
    args = parser.parse_args()
    torch.manual_seed(0)
    folder = args.folder or write_synthetic(Path("m5"))

    calendar = sheaf.Dataset(
        folder / "calendar.csv", columns={"date": "date", "wm_yr_wk": "wm_yr_wk", "snap": "snap_CA"}
    )
    sales = sheaf.Dataset(folder / args.sales).stack("sales", "d_*")
    sales = sales.with_time("sales", start=calendar[0]["date"], every="1d", name="date")

    def with_covariates(data):
        data = data.join(calendar, on="date").calendar("weekday")
        return data.join(folder / "sell_prices.csv", on=["store_id", "item_id"], as_of="wm_yr_wk")

    def loader(data, batch_size, known=(), **anchors):
        known = ["sell_price", "snap", "weekday", *known]
        windows = sheaf.Windows.forecast("sales", past=PAST, future=FUTURE, known=known, scale="mean", **anchors)
        return sheaf.Loader(data, batch_size, windows=windows)

    train, test = with_covariates(sales).drop("*id").split_time(last=FUTURE)
    network = torch.nn.Sequential(torch.nn.Linear(PAST + 9, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-2, args.steps)
    for batch in loader(train, 64, sample="random", total=64 * args.steps):
        optimiser.zero_grad()
        torch.nn.functional.l1_loss(predict(network, batch), torch.as_tensor(batch["future_sales"])).backward()
        optimiser.step()
        schedule.step()
    network.requires_grad_(False)

    # The appended days have their dates, and the joins fill in their covariates.
    forecast = []
    for batch in loader(with_covariates(sales.extend(FUTURE)), 1024, known=["date"], sample="next"):
        units = predict(network, batch).clamp(min=0).numpy() * batch["sales_scale"][:, None]
        for name, dates, values in zip(batch["id"], batch["future_date"], units, strict=True):
            forecast += [(name, date, f"{value:.2f}") for date, value in zip(dates, values, strict=True)]
    write_csv(args.out, ["id", "date", "sales"], forecast)
    print(f"wrote {args.out}")

    (batch,) = loader(test, len(test))
    guesses = predict(network, batch).numpy(), np.tile(batch["past_sales"][:, -7:], FUTURE // 7)
    error, naive = (np.abs((guess - batch["future_sales"]) * batch["sales_scale"][:, None]).mean() for guess in guesses)
    print(f"back-test mean absolute error {error:.2f}, repeating the last week {naive:.2f}")


if __name__ == "__main__":
    main()
