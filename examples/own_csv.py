"""Train a classifier on a CSV file, save it, load it again, and test it on rows that it has not seen.

    python examples/own_csv.py                       the iris flowers next to this script
    python examples/own_csv.py my.csv my_target      your own file

The first line must name the columns. The target holds class labels, and every other column numbers.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import tinygrad_perceptron as tp
from tinygrad_perceptron.estimators import PerceptronClassifier


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", nargs="?", type=Path, default=Path(__file__).with_name("iris.csv"))
    parser.add_argument("target", nargs="?", default="species", help="the column to predict")
    parser.add_argument("--drop", nargs="+", default=[], metavar="COLUMN", help="columns to leave out")
    parser.add_argument("--sep", default=",", help=r"between cells, such as ';' or '\t' (default: a comma)")
    parser.add_argument(
        "--decimal",
        default=".",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark (default: a point)",
    )
    parser.add_argument("--encoding", default="utf-8", help="such as cp1252 or utf-16 (default: utf-8)")
    return parser.parse_args()


def read_table(path, sep, encoding):
    """Every cell as text, with the rows numbered as in a spreadsheet."""
    # Left to itself, pandas would read the label "None" as missing, rename a repeated column, and shift the
    # columns of rows that are longer than the header.
    cells = pd.read_csv(
        path, sep=sep, encoding=encoding, header=None, dtype=str, na_filter=False, skip_blank_lines=False
    ).map(str.strip)
    cells.index += 1
    table = cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis="columns")
    return table[(table != "").any(axis="columns")]


def inputs_and_labels(table, target, drop, decimal):
    for name in [target, *drop]:
        if name not in table:
            raise ValueError(f"no column {name!r} among {list(table)}: check the name, the header and --sep")
    table = table.drop(columns=drop)
    if len(table) == 0 or len(table.columns) < 2:
        raise ValueError("training needs rows below the header, and a column besides the target")
    for name in table:
        if not name or list(table).count(name) > 1:
            raise ValueError(f"the column name {name!r} is empty or repeated: rename it, or --drop {name!r}")

    text, y = table.drop(columns=target), table[target]
    # With decimal commas the two marks trade places, so 1.234 is refused and not misread.
    marks = str.maketrans(".,", ",." if decimal == "," else ".,")
    X = text.map(lambda cell: pd.to_numeric(cell.translate(marks), errors="coerce")).astype(float)
    for name in X:
        require(
            np.isfinite(X[name]), text[name], "not a number: mend it, check --decimal, or --drop the column"
        )
    require(y != "", y, "not a label: fill it in, or delete the row")
    require(y.duplicated(keep=False), y, "the only row of its class: is it a typo, or not a class label?")
    return X, y


def require(good, column, problem):
    if not good.all():
        row = good.idxmin()
        raise ValueError(f"row {row}, column {column.name!r} holds {column[row]!r}, which is {problem}")


def main():
    args = parse_arguments()
    sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the letters of a label
    try:
        table = read_table(args.path, args.sep.replace(r"\t", "\t"), args.encoding)
        X, y = inputs_and_labels(table, args.target, args.drop, args.decimal)
        X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
        classifier = PerceptronClassifier(random_state=0).fit(X_train, y_train)
    except UnicodeError as error:
        sys.exit(f"{args.path}: not {args.encoding} text, so give --encoding ({error})")
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        sys.exit(
            f"{args.path}: check --sep, and that the first line names every column ({str(error).strip()})"
        )
    except (OSError, ValueError) as error:
        sys.exit(f"{args.path}: {error}")
    print(f"inputs: {list(X)}")
    print(f"rows in each class: {y.value_counts().sort_index().to_dict()}")
    print(classifier.history_)

    # A model knows only numbers, so the names of its inputs and classes go in a file beside it.
    Path("output").mkdir(exist_ok=True)
    model_path, names_path = Path("output/model.json"), Path("output/model_names.json")
    tp.save(classifier.model_, model_path)
    names_path.write_text(json.dumps({"inputs": list(X), "classes": classifier.classes_.tolist()}))
    print(f"wrote {model_path} and {names_path}")

    # From here on, scikit-learn is not needed: the model takes the raw columns.
    model, names = tp.load(model_path), json.loads(names_path.read_text())
    outputs = model.predict(X_test[names["inputs"]])
    class_numbers = outputs.argmax(axis=1) if model.n_outputs > 1 else (outputs > 0.5).astype(int)
    right = np.array(names["classes"])[class_numbers] == y_test
    print(f"the reloaded model gets {right.sum()} of {len(right)} unseen rows right")


if __name__ == "__main__":
    main()
