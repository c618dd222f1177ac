"""Train a classifier on a CSV file, save it, load it again, and test it on rows that it has not seen."""

import argparse
import csv
import itertools
import sys
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

import tinygrad_perceptron as tp
from tinygrad_perceptron.estimators import PerceptronClassifier

GAP = r"(?i)|na|#?n/a|nan|null|\?"
# Also $5 and 1,234, which must not pass for categories, but not the date 05.01.2024.
LIKE_A_NUMBER = r"(?!\d+\.\d\d?\.)\W*\d[\d.,'\s]*([eE][-+]?\d+)?\W*"
DECIMAL_COMMA = r"-?(\d+,\d\d?|0,\d+|\d+,\d{4,})"  # but not 1,234, which may be a thousand


def read_cells(path, encoding):
    """Every cell as text, with rows and columns numbered from 1, as in a spreadsheet."""
    lines = path.read_text(encoding).split("\n")
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in lines))
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)  # pandas refuses ragged rows
    cells = pd.DataFrame(itertools.zip_longest(*rows, fillvalue="")).T
    cells = cells.map(str.strip).rename(index=lambda i: i + 1, columns=lambda i: str(i + 1))
    counts = (cells != "").sum(axis="columns")
    report("left out rows with only one cell", cells.index[counts == 1])
    if (counts > 1).sum() < 2:
        raise ValueError("it needs several rows of cells between commas, semicolons, tabs or bars")
    return cells.loc[counts > 1, (cells != "").any()]


def inputs_and_labels(cells, target):
    first, column = cells.iloc[0], target or cells.columns[-1]
    if is_named := column not in cells:
        if not (matches := first.str.casefold() == target.casefold()).any():
            raise ValueError(f"no column {target!r} among {list(first)}: give its name, or its number from 1")
        column = matches.idxmax()
    if is_named or not cells[column].duplicated(keep=False).iloc[0]:  # a class comes again; a header does not
        if not is_named and first.str.fullmatch(LIKE_A_NUMBER).any():
            raise ValueError(f"row {first.name} may be a header or data: name the target, or mend its class")
        last = cells.iloc[:, -1]
        require((last == "") | (last.iloc[0] != ""), last, "beyond the header: is a separator astray?")
        names = first.mask((first == "") | first.duplicated(), first + "#" + first.index)
        cells, column = cells.iloc[1:].set_axis(names, axis="columns"), names[column]
    has_label = ~cells[column].str.fullmatch(GAP)
    report("left out rows with no label", cells.index[~has_label])
    y = cells.loc[has_label, column]
    require(y.duplicated(keep=False), y, "the only row of its class: is it a typo, or not a class label?")
    return cells[has_label].drop(columns=column), y


def as_numbers(text, decimal):
    """A column of numbers, a 0/1 column for each category, or None."""
    is_gap = text.str.fullmatch(GAP)
    cells, gaps = text[~is_gap], text.index[is_gap]
    if not cells.str.fullmatch(LIKE_A_NUMBER).mean() > 0.5:
        if not 0 < cells.nunique() <= min(50, len(cells) / 2):
            return report("left out a column whose text is not one of a few categories", [text.name])
        report(f"filled gaps in {text.name!r} with no category, in rows", gaps)
        return pd.get_dummies(cells.reindex(text.index), prefix=text.name)
    has_commas = decimal == "," if decimal else cells.str.fullmatch(DECIMAL_COMMA).mean() > 0.1
    marks = str.maketrans(".,", ",." if has_commas else ".,")  # the other mark is refused, and not misread
    numbers = pd.to_numeric(cells.str.translate(marks), errors="coerce")
    require(numbers.abs() < float("inf"), cells, "not a plain number: mend it, or see --decimal and --drop")
    if (numbers.diff() == 1).mean() > 0.8:
        return report("left out a column that counts the rows", [text.name])
    report(f"filled gaps in {text.name!r} with the median, in rows", gaps)
    return numbers.reindex(text.index)


def require(good, column, problem):
    for row in column.index[~good][:1]:
        raise ValueError(f"row {row}, column {column.name!r} holds {column[row]!r}, which is {problem}")


def report(what, places):
    if len(places):
        print(f"{what}: {list(places[:10])}" + (f" and {len(places) - 10} more" if len(places) > 10 else ""))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?", type=Path, default=Path(__file__).with_name("iris.csv"))
parser.add_argument("target", nargs="?", help="the column of classes, by name or number (default: the last)")
parser.add_argument("--drop", nargs="+", default=[], metavar="COLUMN", help="columns to leave out")
parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
parser.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16 (default: UTF-8)")
args = parser.parse_args()
sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack the letters of a label

try:
    text, y = inputs_and_labels(read_cells(args.path, args.encoding), args.target)
    columns = [as_numbers(column, args.decimal) for _, column in text.drop(columns=args.drop).items()]
    if all(column is None for column in columns):
        raise ValueError("no column is left to learn from")
    X = pd.concat(columns, axis="columns")
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    medians = X_train.median()  # of the training rows only, so that the test rows stay unseen
    classifier = PerceptronClassifier(random_state=0).fit(X_train.fillna(medians), y_train)
except UnicodeError as error:
    sys.exit(f"{args.path}: give its --encoding, such as cp1252 or utf-16 ({error})")
except (OSError, ValueError, KeyError, csv.Error) as error:
    sys.exit(f"{args.path}: {error}")
print(f"rows in each class of {y.name!r}: {y.value_counts().sort_index().to_dict()}")

Path("output").mkdir(exist_ok=True)
tp.save(classifier.model_, "output/model.json")
model = tp.load("output/model.json")  # from here on, scikit-learn is not needed
print(f"wrote output/model.json, whose inputs are {list(model.input_names)}")
outputs = model.predict(X_test.fillna(medians))
class_numbers = outputs.argmax(axis=1) if model.n_outputs > 1 else (outputs > 0.5).astype(int)
right = classifier.classes_[class_numbers] == y_test
print(f"the reloaded model gets {right.sum()} of {len(right)} unseen rows right")
