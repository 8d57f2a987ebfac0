"""What the steps share: the region, tables, and finding a point's neighbours. Places are in km, temperatures in degrees Celsius."""
import collections
import csv
import math

WIDTH, HEIGHT = 400, 300


def read(*names):
    """Gives the rows of CSV files as named tuples, with numbers as numbers."""
    def value(text):
        try:
            return float(text)
        except ValueError:
            return text

    rows = []
    for name in names:
        with open(name, newline="") as file:
            lines = csv.reader(file)
            row = collections.namedtuple("Row", next(lines))
            rows += [row(*map(value, line)) for line in lines]
    return rows


def write(name, header, rows):
    with open(name, "w", newline="") as file:
        out = csv.writer(file, lineterminator="\n")
        out.writerow(header.split())
        out.writerows([f"{v:.4f}" if isinstance(v, float) else v for v in row] for row in rows)


def cells(side):
    """Gives the centres of the map's cells."""
    return [((i + 0.5) * side, (j + 0.5) * side) for j in range(int(HEIGHT // side)) for i in range(int(WIDTH // side))]


def group(rows, key):
    groups = collections.defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


class Neighbours:
    """Sorts rows with an x and a y into squares, so that a search looks at few of them."""
    SIDE = 20

    def __init__(self, rows):
        self.count = len(rows)
        self.squares = group(rows, lambda r: (int(r.x // self.SIDE), int(r.y // self.SIDE)))

    def within(self, x, y, radius):
        """Gives (distance, row) for the rows within the radius, nearest first."""
        def span(at):
            return range(int((at - radius) // self.SIDE), int((at + radius) // self.SIDE) + 1)

        near = ((math.hypot(r.x - x, r.y - y), r) for i in span(x) for j in span(y) for r in self.squares.get((i, j), ()))
        return sorted(pair for pair in near if pair[0] <= radius)

    def nearest(self, x, y, n):
        radius = self.SIDE
        while len(found := self.within(x, y, radius)) < min(n, self.count):
            radius *= 1.5
        return found[:n]
