"""Writes random functions of two integers, full of loops and jumps. Python itself gives the right answer."""

HELPERS = """
def tick(counter):
    return int(tw.atomic("add", counter, 1.0))


def counting(n):
    for i in range(n):
        if i != 1:
            yield i


def listing(first):
    yield first
    for i in range(2):
        yield i + 2


class Doubling:
    def __init__(self, cell):
        self.cell = cell

    def __enter__(self):
        return self.cell[0]

    def __exit__(self, *exception):
        self.cell[0] = (self.cell[0] * 2 + 1) % 101
"""
VARIABLES = ["x", "y", "cell[0]"]


def loop_head(rng, n, bound):
    """A random kind of loop, of at most a few trips, whose index is `i{n}`.

    Args:
        rng: The source of randomness.
        n: Makes its names unique.
        bound: Returns the text of an integer from 0 to 4.

    Returns:
        The lines up to its head, those that start its body, and whether break and return may leave it.
    """
    i, stop = f"i{n}", f"stop{n}"
    start = [f"{stop} = {bound()}", f"{i} = 0"]
    if rng.random() < 0.35:
        return rng.choice(
            [
                ([*start, f"while {i} < {stop}:"], [f"{i} += 1"], True),
                ([*start, f"while ({i} := {i} + 1) <= {stop}:"], [], True),
                ([*start, f"while (next{n} := {i} + 1) <= {stop}:"], [f"{i} = next{n}"], True),
                ([*start, "while True:"], [f"if ({i} := {i} + 1) > {stop}:", "    break"], True),
            ]
        )
    items = rng.choice(
        [
            f"range({bound()})",
            f"range({stop} := {bound()})",
            f"range({bound()}, -1, -2)",
            f"range(0, 4, {bound()} + 1)",
            f"reversed(range({bound()}))",
            f"tw.range({bound()}, unroll=2)",
            "tw.static_range(2)",
            f"({bound()}, 1)",
            f"listing({bound()})",
            f"counting({bound()})",
        ]
    )
    return [f"for {i} in {items}:"], [], not items.startswith("counting")


class Flow:
    """The text of `name(a, b, cell, counter)`, which may change `cell[0]` and count in `*counter`."""

    def __init__(self, rng, name):
        self.rng, self.count, self.budget = rng, 0, rng.randint(5, 12)
        starts = [f"{variable} = {rng.choice(['0', '1', 'a', 'b'])}" for variable in "xy"]
        names = ["a", "b", *VARIABLES]
        body = [*starts, *self.loop(names, ["return"], 0), *self.block(names, ["return"], 0)]
        self.lines = [f"def {name}(a, b, cell, counter):", *indented([*body, "return x * 101 + y"])]

    def value(self, names):
        p, q = self.rng.choice(names), self.rng.choice([*names, "1", "2", "5"])
        forms = ["{0} * 3 + {1}", "{0} + {1} + 1", "{0} - {1}", "{0} if {0} > {1} else {1} + 2", "{1}"]
        return f"({self.rng.choice(forms).format(p, q)}) % 101"

    def condition(self, names):
        p, q = self.rng.choice(names), self.rng.choice(names[-2:])
        forms = [
            "({0} + {1}) % 2",
            "({0} + {1}) % 3 == 0",
            "{0} > {1}",
            "{0} % 2 and not {1} % 3",
            "{0} < 0 or {1} == 2",
            "0 < {1} < 3",
            "(y := ({0} + {1}) % 7) > 3",
            "tick(counter) % 3 == 1",
        ]
        return self.rng.choice(forms).format(p, q)

    def block(self, names, jumps, depth):
        """`jumps` are those that may end it. A statement may add to `names` for the rest of the block."""
        names, lines = list(names), []
        for _ in range(self.rng.randint(1, 3)):
            self.budget -= 1
            kinds = [self.assign, self.assign, self.fresh, self.leave, self.leave]
            if self.budget > 0 and depth < 3:
                kinds += [self.loop, self.loop, self.loop, self.branch, self.guarded]
            lines += self.rng.choice(kinds)(names, jumps, depth)
        return lines

    def inner(self, names, jumps, depth):
        ending = self.jump(names, jumps) if self.rng.random() < 0.15 else []
        return indented(self.block(names, jumps, depth + 1) + ending)

    def jump(self, names, jumps):
        """Those that leave a loop are the more likely."""
        if not jumps:
            return self.assign(names)
        word = self.rng.choice(jumps + [word for word in jumps if word != "return"] * 2)
        return [f"return {self.value(names)}" if word == "return" else word]

    def assign(self, names, *_):
        target = self.rng.choice(VARIABLES)
        return [f"{target} = ({target} * 2 + {self.value(names)}) % 101"]

    def fresh(self, names, *_):
        self.count += 1
        line = f"t{self.count} = {self.value(names)}"
        names.append(f"t{self.count}")
        return [line]

    def leave(self, names, jumps, _):
        before = self.assign(names) if self.rng.random() < 0.5 else []
        return [f"if {self.condition(names)}:", *indented(before + self.jump(names, jumps))]

    def otherwise(self, names, jumps, depth):
        return ["else:", *self.inner(names, jumps, depth)] if self.rng.random() < 0.5 else []

    def branch(self, names, jumps, depth):
        head = f"if {self.condition(names)}:"
        return [head, *self.inner(names, jumps, depth), *self.otherwise(names, jumps, depth)]

    def guarded(self, names, jumps, depth):
        body = self.inner(names, jumps, depth)
        if self.rng.random() < 0.4:
            return ["with Doubling(cell):", *body]
        return ["try:", *body, "finally:", *self.inner(["a", "b", *VARIABLES], jumps, depth)]

    def loop(self, names, jumps, depth):
        self.count += 1
        n = self.count

        def bound():
            return self.rng.choice(["0", "3", *[f"{self.rng.choice(names)} % 5"] * 4])

        head, start, can_leave = loop_head(self.rng, n, bound)
        if self.rng.random() < 0.15:  # A work queue, which shows how often the condition is evaluated.
            head = [f"stop{n} = tick(counter) + {bound()}", f"while (i{n} := tick(counter)) <= stop{n}:"]
            start, can_leave = [], True
        own = (
            ["continue", "break", *(word for word in jumps if word == "return")]
            if can_leave
            else ["continue"]
        )
        body = self.inner([*names, f"i{n}"], own, depth)
        return [*head, *indented(start), *body, *self.otherwise(names, jumps, depth)]


def indented(lines):
    return ["    " + line for line in lines]
