"""Random queries on tables t, u and w, which all have the columns a, b, c and s. So does each subquery."""

import itertools


class RandomSql:
    def __init__(self, dice):
        self.dice, self.pick = dice, lambda *choices: dice.choice(choices)
        self.aliases = (f"x{n}" for n in itertools.count())

    def query(self):
        """Where there is a LIMIT, rows that tie are the same."""
        inner, key, way = f"({self.select(self.pick(0, 1, 1, 2))}) z", self.pick(*"abcs"), self.direction()
        columns, first = ", ".join(self.dice.sample("abcs", self.pick(1, 2, 4))), f"ORDER BY 1 {way} LIMIT 2"
        return self.pick(
            f"SELECT * FROM {inner}",
            f"SELECT DISTINCT {columns} FROM {inner}",
            f"SELECT {columns} FROM {inner} WHERE {self.condition(['z'])}",
            f"SELECT count(*) FROM (SELECT * FROM {inner} LIMIT 5) y",
            f"SELECT {key}, sum(b) FROM {inner} GROUP BY {key} {first}",
            f"SELECT max(b) FROM {inner} GROUP BY {key} {first}",
            f"SELECT {key}, count(*) OVER (PARTITION BY {key}) FROM {inner} {first}",
        )

    def select(self, depth):
        if depth and self.dice.random() < 0.1:
            operation = self.pick("UNION", "INTERSECT", "EXCEPT") + self.pick("", " ALL")
            return f"({self.select(depth - 1)}) {operation} ({self.select(depth - 1)})"
        source, names = self.joins(depth)
        source += self.pick("", f" WHERE {self.condition(names, 2, has_subqueries=depth > 0)}")
        a, s, number, total = f"{names[0]}.a", f"{names[-1]}.s", self.number, self.aggregate
        keys = self.pick("{}", "{}", "ROLLUP ({})", "CUBE ({})").format(f"{a}, {s}")
        keys += self.pick("", f" HAVING {total(names)} > 1")
        call = self.pick("rank()", "count(*)", f"{self.pick('sum', 'min', 'max')}({number(names)})")
        over = f"{self.pick('', f'PARTITION BY {self.column(names)}')} ORDER BY {self.column(names)} {self.direction()}"
        plain = f"SELECT {self.pick('', 'DISTINCT')} {number(names)} AS a, {number(names)} AS b, {s} AS s"
        rows = self.pick(
            f"SELECT {a} AS a, {total(names)} AS b, {s} AS s, {total(names)} AS c FROM {source} GROUP BY {keys}",
            f"SELECT {total(names)} AS a, {total(names)} AS b, min({s}) AS s, {total(names)} AS c FROM {source}",
            f"{plain}, {call} OVER ({over}) AS c FROM {source}",
            *[f"{plain}, {number(names)} AS c FROM {source}"] * 2,
        )
        order = ", ".join(f"{place} {self.direction()}" for place in self.dice.sample(range(1, 5), 4))
        limited = f"{rows} ORDER BY {order} LIMIT {self.dice.randrange(1, 15)} OFFSET {self.pick(0, 2)}"
        return self.pick(rows, rows, limited)

    def joins(self, depth):
        source, names = "", []
        for name in itertools.islice(self.aliases, self.pick(1, 2, 2, 3) if depth else self.pick(1, 1, 2)):
            table = f"({self.select(depth - 1)})" if depth and self.dice.random() < 0.4 else self.pick(*"tuw")
            if names:
                operator = self.pick("=", "=", "=", "<", "IS NOT DISTINCT FROM")
                on = f"({self.column(names)} {operator} {self.number([name])})"
                on += self.pick("", f" AND {self.condition([*names, name])}")
                source += f" {self.pick('', 'LEFT', 'RIGHT', 'FULL')} JOIN {table} {name} ON {on}"
            else:
                source = f"{table} {name}"
            names.append(name)
        return source, names

    def condition(self, names, depth=1, has_subqueries=False):
        number, no = self.number(names), self.pick("", "NOT ")
        if has_subqueries and self.dice.random() < 0.4:
            name = next(self.aliases)
            link = self.pick(f"{name}.a = {number}", f"{name}.b < {number}", self.condition([name], 0))
            rows = f"FROM {self.pick(*'tuw')} {name} WHERE {link}"
            return self.pick(
                f"{no}EXISTS (SELECT 1 {rows})",
                f"{self.number(names)} {no}IN (SELECT {self.number([name])} {rows})",
                f"{self.number(names)} {self.pick('<', '=')} (SELECT {self.aggregate([name])} {rows})",
            )
        if depth and self.dice.random() < 0.5:
            left, right = (self.condition(names, depth - 1, has_subqueries) for _ in range(2))
            return self.pick(f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})", f"({left}) IS NOT TRUE")
        return self.pick(
            f"{number} {self.pick('=', '<', '>=', '<>')} {self.pick(self.number(names), 1, 3)}",
            f"{number} IS {no}NULL",
            f"{number} {no}IN (1, 2, {self.pick('NULL', '3, 4, 5')})",
            f"{self.pick(*names)}.s {self.pick('=', '<')} 'y'",
        )

    def aggregate(self, names):
        function = self.pick("count(", "count(DISTINCT ", "sum(", "sum(DISTINCT ", "min(", "max(")
        return self.pick("count(*)", *[f"{function}{self.number(names)})"] * 5)

    def number(self, names):
        a, b = self.column(names), self.column(names)
        return self.pick(a, a, a, a, f"({a} + {b})", f"coalesce({a}, 1)", f"nullif({a}, 1)", f"({a} % 3)", f"abs({a})")

    def column(self, names):
        return f"{self.pick(*names)}.{self.pick(*'abc')}"

    def direction(self):
        return f"{self.pick('ASC', 'DESC')} NULLS {self.pick('FIRST', 'LAST')}"
