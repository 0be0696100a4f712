"""Cross-validates a classifier on a CSV table, imputing and scaling anew in each fold."""

import argparse
import pathlib
import tempfile

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import balanced_accuracy_score

import headrace
from headrace import ops

Batch = dict[str, np.ndarray]


def make_up_table(path: pathlib.Path) -> pathlib.Path:
    """One in five is ill, which shows in two measures. A tenth of the cells are empty."""
    rng = np.random.default_rng(0)
    lines = ["age,glucose,platelets,ill"]
    for ill in rng.random(1000) < 0.2:
        measures = rng.normal([50 + 20 * ill, 5 + 3 * ill, 250_000], [10, 1, 50_000])
        cells = ["" if rng.random() < 0.1 else f"{measure:.1f}" for measure in measures]
        lines.append(",".join([*cells, str(int(ill))]))
    path.write_text("\n".join(lines))
    return path


def batches(rows: headrace.MapDataset[object], size: int) -> headrace.IterDataset[Batch]:
    return rows.to_iter_dataset().batch(size)


def cross_validate(path: pathlib.Path, label: str, folds: int) -> None:
    source = headrace.sources.CsvDataSource(path)
    features = [name for name in source.dtypes if name != label]

    def has_label(row: dict[str, object]) -> bool:
        return row[label] is not None

    table = headrace.MapDataset.source(source).filter(has_label)
    counts = table.count_by(label)
    print(counts)
    classes = list(counts.stages[-1].after or ())

    scores = []
    for train, test in table.folds(folds, seed=0, stratify=label):
        impute = ops.Impute(features, "median").fit(train)
        scale = ops.Standardize(features).fit(train.map(impute))
        prepare = [impute, scale, ops.Stack(features, to="x")]

        model = SGDClassifier("log_loss", average=True, random_state=0)
        epochs = train.balance(label, seed=0).repeat(5).apply(prepare)
        for batch in batches(epochs, 256):
            model.partial_fit(batch["x"], batch[label], classes=classes)

        held_out = next(iter(batches(test.apply(prepare), len(test))))
        scores.append(balanced_accuracy_score(held_out[label], model.predict(held_out["x"])))
    print(f"Balanced accuracy: {np.mean(scores):.1%} ± {np.std(scores):.1%} over {folds} folds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, help="a CSV file of numbers, with a header")
    parser.add_argument("--label", default="ill", help="the column to predict")
    parser.add_argument("--folds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.data or make_up_table(pathlib.Path(folder, "table.csv"))
        cross_validate(path, arguments.label, arguments.folds)


if __name__ == "__main__":
    main()
