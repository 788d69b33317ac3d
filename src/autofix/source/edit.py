"""A candidate change, as replacements of spans that libcst located. All other bytes stay."""

import re
from collections.abc import Sequence
from typing import Self

import libcst as cst

from autofix.model.decision import Prediction
from autofix.source import layout, names
from autofix.source.code import Code, Node, Site, Source, Statement

_ATOMS = cst.Name | cst.Attribute | cst.Call | cst.Subscript
_STRINGS = cst.SimpleString | cst.FormattedString


class Edit:
    """Each method records a change and returns the edit. One that cannot be made voids it."""

    def __init__(self, code: Code, title: str = "") -> None:
        self.code, self.title = code, title
        self._splices: list[tuple[Source, int, int, str]] = []
        self._deleted: set[Statement] = set()
        self._extended: dict[cst.Call, str] = {}
        self._void = False
        #: The guilty expression, where only trying the edit could tell which one it is.
        self.cause: Site | None = None
        self.prediction = Prediction()

    def changes(self) -> dict[str, str] | None:
        """The new text of each unit; None if the edit is empty, void or overlaps itself."""
        texts = {}
        for source in dict.fromkeys(splice[0] for splice in self._splices):
            own = list(dict.fromkeys(s[1:] for s in self._splices if s[0] is source))
            pieces, done = [], 0
            for start, end, text in sorted(own, key=lambda splice: splice[:2]):
                if start < done:
                    return None
                pieces += [source.text[done:start], text]
                done = end
            text = "".join(pieces) + source.text[done:]
            text = layout.fitted(source.text, text, source.module.default_indent)
            ended = source.text.endswith(("\n", "\r"))
            texts[source.unit] = text if ended else re.sub(r"(\r\n|\r|\n)\Z", "", text)
        return None if self._void or not texts else texts

    def blame(self, node: Node, label: str) -> Self:
        self.cause = self.code.site(node, label)
        return self

    def predicting(self, prediction: Prediction) -> Self:
        self.prediction = prediction
        return self

    def named(self, title: str) -> Self:
        """Give it a title, unless it has one of its own."""
        self.title = self.title or title
        return self

    def void(self) -> Self:
        self._void = True
        return self

    def splice(self, near: Node, start: int, end: int, text: str) -> Self:
        self._splices.append((self.code.source(near), start, end, text))
        return self

    def replace(self, node: Node, text: str) -> Self:
        return self.splice(node, *self.code.span(node), text)

    def append(self, node: Node, text: str) -> Self:
        end = self.code.span(node, brackets=True)[1]
        return self.splice(node, end, end, text)

    def operand(self, node: Node) -> str:
        """An expression's text, bracketed unless it binds as tightly as a name."""
        text = self.code.text(node, brackets=True)
        tight = isinstance(node, _ATOMS | cst.BaseNumber) or _is_bracketed(node)
        return text if tight else f"({text})"

    def suffix(self, node: Node, text: str) -> Self:
        """Call a method on an expression."""
        start, end = self.code.span(node, brackets=True)
        if isinstance(node, _ATOMS) or _is_bracketed(node):
            return self.splice(node, end, end, text)
        return self.splice(node, start, start, "(").splice(node, end, end, ")" + text)

    def set_keyword(self, call: cst.Call, name: str, value: str) -> Self:
        if existing := names.keyword(call, name):
            return self.replace(existing.value, value)
        if not call.args:
            end = self.code.span(call)[1] - 1
            first = self._extended.setdefault(call, name)
            comma = "" if first == name else ", "
            return self.splice(call, end, end, f"{comma}{name}={value}")
        last, gap = call.args[-1], " "
        if len(call.args) > 1 and self.code.start(last) == self._line_start(last) + len(
            self.indent(last)
        ):
            gap = self._newline(last) + self.indent(last)  # each argument has a line of its own
        end = self.code.span(last.value, brackets=True)[1]
        return self.splice(call, end, end, f",{gap}{name}={value}")

    def drop_argument(self, call: cst.Call, argument: cst.Arg) -> Self:
        return self.splice(call, *self.argument_span(call, argument), "")

    def argument_span(self, call: cst.Call, argument: cst.Arg) -> tuple[int, int]:
        """An argument with one of the commas beside it."""
        code, index = self.code, call.args.index(argument)
        end = code.span(argument.value, brackets=True)[1]
        if index:
            return code.span(call.args[index - 1].value, brackets=True)[1], end
        following = code.start(call.args[1]) if len(call.args) > 1 else code.span(call)[1] - 1
        return code.start(argument), following

    def torch(self, near: Node) -> str:
        """The name that torch goes by here. It is imported if it has none."""
        module = self.code.source(near).module
        imports = [
            statement
            for statement in self.code.body(module)
            if isinstance(statement, cst.Import | cst.ImportFrom)
        ]
        for statement in self.code.find(module, cst.Import):
            for alias in statement.names:
                if alias.evaluated_name == "torch" and alias.evaluated_alias:
                    return alias.evaluated_alias
                if alias.evaluated_name.partition(".")[0] == "torch" and not alias.asname:
                    return "torch"
        others = (statement for statement in self.code.body(module) if statement not in imports)
        # Code that uses the name already has it from a star import.
        if not any("torch" in names.reads(self.code, statement) for statement in others):
            of_torch = [
                statement
                for statement in imports
                if re.match(r"\w+ torch\b", self.code.text(statement))
            ]
            if of_torch or not imports:
                self.before((of_torch or self.code.body(module))[0], ["import torch"])
            else:
                self.after(imports[-1], ["import torch"])
        return "torch"

    def before(self, statement: Statement, lines: Sequence[str]) -> Self:
        """Insert statements. A leading tab in a line stands for one level of indentation."""
        if self._shares_line(statement, 0):
            return self._inline(statement, self.code.start(statement), lines, "{}; ")
        start = self._extent(statement)[0]
        return self.splice(statement, start, start, self._lay_out(statement, lines))

    def after(self, statement: Statement, lines: Sequence[str]) -> Self:
        if not lines:
            return self
        if self._shares_line(statement, -1):
            return self._inline(statement, self.code.span(statement)[1], lines, "; {}")
        return self._put(statement, self._lay_out(statement, lines), after=True)

    def rewrite(self, run: Sequence[Statement], lines: Sequence[str]) -> Self:
        """Replace consecutive statements. Only a comment after the last of them can be kept."""
        start, end = self.code.start(run[0]), self.code.span(run[-1])[1]
        if "#" in self.code.source(run[0]).text[start:end] or any(map(self._shares_line, run)):
            return self.void()
        return self.splice(run[0], start, end, self._lay_out(run[0], lines).strip())

    def delete(self, *statements: Statement) -> Self:
        self._deleted.update(statements)
        for run in self._runs(statements):
            if all(sibling in self._deleted for sibling in self.code.siblings(run[0])):
                self._delete_block(run)
            elif any(map(self._shares_line, run)):
                self._delete_inline(run)
            else:
                self.splice(run[0], *self._with_spacing(run), "")
        return self

    def copy(
        self, statements: Sequence[Statement], to: Statement, after: bool = False, header: str = ""
    ) -> Self:
        """Repeat statements beside another, under a `with` line if one is given."""
        if not statements:
            return self
        if self._shares_line(to, -1 if after else 0) or any(map(self._shares_line, statements)):
            lines = [self.code.text(statement) for statement in statements]
            lines = [header, *("\t" + line for line in lines)] if header else lines
            return self.after(to, lines) if after else self.before(to, lines)
        indent = self.indent(to) + (self._level(to) if header else "")
        text = "".join(self._indented(run, indent) for run in self._runs(statements))
        return self._put(to, self._lay_out(to, [header] if header else []) + text, after)

    def move(
        self, statements: Sequence[Statement], to: Statement, after: bool = False, header: str = ""
    ) -> Self:
        return self.copy(statements, to, after, header).delete(*statements)

    def wrap(self, statements: Sequence[Statement], header: str) -> Self:
        """Put consecutive statements under a line such as `with torch.no_grad():`."""
        first = statements[0]
        if self._shares_line(first, 0) or self._shares_line(statements[-1], -1):
            return self.void()
        start, end = self._line_start(first), self._extent(statements[-1])[1]
        body = self._indented(statements, self.indent(first) + self._level(first), start)
        return self.splice(first, start, end, self._lay_out(first, [header]) + body)

    def under(self, mode: str, statements: Sequence[Statement]) -> Self:
        """Wrap them in one of torch's contexts, such as "no_grad"."""
        return self.wrap(statements, f"with {self.torch(statements[0])}.{mode}():")

    def decorate(self, function: cst.FunctionDef, decorator: str) -> Self:
        """Add a decorator below any others, such as `staticmethod`."""
        start = self._line_start(function.name)
        return self.splice(function, start, start, self._lay_out(function, [f"@{decorator}"]))

    def unwrap(self, compound: cst.With | cst.If) -> Self:
        """Remove the first line of a block and dedent the rest."""
        body = self.code.body(compound)
        if isinstance(compound.body, cst.SimpleStatementSuite):
            return self.splice(compound, self.code.start(compound), self.code.start(body[0]), "")
        text = self._indented(body, self.indent(compound))
        return self.splice(compound, self._line_start(compound), self._extent(compound)[1], text)

    def delete_line(self, node: Node) -> Self:
        """Remove the whole lines of a node that is no statement, such as a decorator."""
        return self.splice(node, self._line_start(node), self._line_end(node), "")

    def indent(self, node: Node) -> str:
        rest = self.code.source(node).text[self._line_start(node) :]
        return rest[: len(rest) - len(rest.lstrip(" \t"))]

    def _level(self, node: Node) -> str:
        return self.code.source(node).module.default_indent

    def _newline(self, node: Node) -> str:
        found = re.compile(r"\r\n|\r|\n").search(self.code.source(node).text, self.code.start(node))
        return found[0] if found else self.code.source(node).module.default_newline

    def _lay_out(self, beside: Statement, lines: Sequence[str]) -> str:
        indent, level, newline = self.indent(beside), self._level(beside), self._newline(beside)
        deep = (re.sub(r"^\t+", lambda tabs: level * len(tabs[0]), line) for line in lines)
        return "".join((indent + line if line else line) + newline for line in deep)

    def _put(self, beside: Statement, text: str, after: bool) -> Self:
        at = self._extent(beside)[after]
        if after and not self.code.source(beside).text[:at].endswith(("\n", "\r")):
            text = self._newline(beside) + text
        return self.splice(beside, at, at, text)

    def _inline(self, near: Node, at: int, lines: Sequence[str], pattern: str) -> Self:
        if any(line.endswith(":") for line in lines):
            return self.void()
        return self.splice(near, at, at, pattern.format("; ".join(lines)))

    def _shares_line(self, statement: Statement, side: int | None = None) -> bool:
        """Whether other code stands on its line: before it (0), after it (-1), or either."""
        line = self.code.parent(statement)
        if not isinstance(line, cst.SimpleStatementLine):
            return isinstance(line, cst.SimpleStatementSuite)
        return len(line.body) > 1 if side is None else line.body[side] is not statement

    def _line_start(self, node: Node) -> int:
        source, start = self.code.source(node), self.code.start(node)
        return max(source.text.rfind("\n", 0, start), source.text.rfind("\r", 0, start)) + 1

    def _line_end(self, node: Node) -> int:
        text = self.code.source(node).text
        found = re.compile(r"\r\n|\r|\n").search(text, self.code.span(node)[1])
        return found.end() if found else len(text)

    def _extent(self, statement: Statement) -> tuple[int, int]:
        """Its whole lines, with the comment lines directly above it."""
        source, start = self.code.source(statement), self._line_start(statement)
        owner = (
            self.code.parent(statement)
            if isinstance(statement, cst.BaseSmallStatement)
            else statement
        )
        index = source.starts.index(start)
        for line in reversed(getattr(owner, "leading_lines", ())):
            if line.comment is None or not index:
                break
            index -= 1
        return source.starts[index], self._line_end(statement)

    def _runs(self, statements: Sequence[Statement]) -> list[list[Statement]]:
        """Group statements that follow one another in a block."""
        runs: list[list[Statement]] = []
        for statement in statements:
            siblings = self.code.siblings(statement)
            index = siblings.index(statement)
            if runs and index and siblings[index - 1] is runs[-1][-1]:
                runs[-1].append(statement)
            else:
                runs.append([statement])
        return runs

    def _indented(self, run: Sequence[Statement], indent: str, start: int | None = None) -> str:
        """The lines of consecutive statements at another depth. Strings keep their contents."""
        source, old = self.code.source(run[0]), self.indent(run[0])
        start = self._extent(run[0])[0] if start is None else start
        end = self._extent(run[-1])[1]
        strings = [
            self.code.span(n) for e in run for n in self.code.walk(e) if isinstance(n, _STRINGS)
        ]
        cuts = [each for each in source.starts if start <= each < end]
        text = ""
        for low, high in zip(cuts, [*cuts[1:], end], strict=True):
            line = source.text[low:high]
            if line.strip() and line.startswith(old) and not any(a < low < b for a, b in strings):
                line = indent + line[len(old) :]
            text += line
        return text if text.endswith(("\n", "\r")) else text + self._newline(run[0])

    def _with_spacing(self, run: Sequence[Statement]) -> tuple[int, int]:
        """The lines of a run, and the blank line after it if it was a paragraph of its own."""
        text = self.code.source(run[0]).text
        start, end = self._extent(run[0])[0], self._extent(run[-1])[1]
        above = re.search(r"(\n[ \t]*\r?\n)\Z", text[max(0, start - 200) : start])
        below = re.compile(r"[ \t]*\r?\n").match(text, end)
        siblings = self.code.siblings(run[0])
        if above and run[-1] is siblings[-1]:
            return start - len(above[0]) + 1, end
        return start, below.end() if below and (above or run[0] is siblings[0]) else end

    def _delete_block(self, run: Sequence[Statement]) -> None:
        owner = self.code.parent(self.code.block(run[0]))
        if isinstance(owner, cst.Else):
            self.splice(owner, self._line_start(owner), self._line_end(run[-1]), "")
        elif isinstance(owner, cst.With) or self._is_bare_guard(owner):
            self.delete(self.code.statement(owner or run[0]))
        else:
            self.splice(run[0], self.code.start(run[0]), self.code.span(run[-1])[1], "pass")

    def _is_bare_guard(self, owner: Node | None) -> bool:
        """Whether it is an `if` with no other branch, whose test calls nothing."""
        if not isinstance(owner, cst.If) or isinstance(self.code.parent(owner), cst.If):
            return False
        return owner.orelse is None and not self.code.find(owner.test, cst.Call)

    def _delete_inline(self, run: Sequence[Statement]) -> None:
        code, line = self.code, self.code.parent(run[0])
        if line is not code.parent(run[-1]) or not isinstance(
            line, cst.SimpleStatementLine | cst.SimpleStatementSuite
        ):
            self.void()
            return
        parts: list[Node] = list(line.body)
        first, last = parts.index(run[0]), parts.index(run[-1])
        if last + 1 < len(parts):
            self.splice(line, code.start(run[0]), code.start(parts[last + 1]), "")
        elif first:
            self.splice(line, code.span(parts[first - 1])[1], code.span(run[-1])[1], "")
        else:
            self.splice(line, *self._with_spacing(run), "")


def _is_bracketed(node: Node) -> bool:
    return isinstance(node, cst.BaseExpression) and bool(node.lpar)
