"""Rewrites a class of `__main__`, which is a script or a notebook, as the source of a module.

A worker cannot import `__main__` without running all of it again. The module has only the
definitions that the class refers to, so it is imported and fingerprinted like a user's file.
Definitions are copied as source, since pickling a class by value loses its pytree registration.
"""

import ast
import contextlib
import functools
import inspect
import io
import linecache
import symtable
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from urlb.benchmark.storage.sources import is_user_file
from urlb.errors import InputError

MAX_VALUE_BYTES = 10_000_000
type _Definition = ast.ClassDef | ast.FunctionDef

_UNPICKLE_SOURCE = """\
def _unpickle_value(content, *references):
    import io, pickle
    unpickler = pickle.Unpickler(io.BytesIO(content))
    unpickler.persistent_load = references.__getitem__
    return unpickler.load()"""


def build_module_source(class_name: str) -> str:
    """Returns a module with the class, and the current values of the globals that it reads."""
    builder = _ModuleBuilder(vars(sys.modules["__main__"]))
    builder.deferred_names.append(class_name)
    while builder.deferred_names:
        builder.add_name(builder.deferred_names.pop(0))
    return "\n\n".join(builder.statements) + "\n"


class _ModuleBuilder:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace, self._visited = namespace, {"__name__"}
        self.statements: list[str] = []
        self.deferred_names: list[str] = []
        """Read by methods only, so they may refer back to the class."""
        if type(namespace.get("annotations")).__module__ == "__future__":
            self.statements.append("from __future__ import annotations")

    def add_name(self, name: str) -> None:
        """Appends the statement that binds the global `name`, after those that it needs."""
        if name in self._visited or name not in self._namespace:
            return
        self._visited.add(name)
        value = self._namespace[name]
        if self._is_definition(value) and value.__name__ == name:
            self._add_definition(value)
        elif statement := _format_import(value, name):
            self.statements.append(statement)
        else:
            self.statements.append(f"{name} = {self._format_value(name, value)}")

    def _is_definition(self, value: Any) -> bool:
        """Whether a `class` or `def` statement of `__main__` gave its name this value."""
        if not callable(value) or getattr(value, "__module__", None) != "__main__":
            return False
        if self._namespace.get(getattr(value, "__name__", "")) is not value:
            return False
        is_wrapper = not isinstance(value, type) and hasattr(value, "__wrapped__")
        return not is_wrapper or bool(_find_definition(value).decorator_list)

    def _add_definition(self, value: Any) -> None:
        node = _find_definition(value)
        if isinstance(node, ast.ClassDef):
            _check_class_unchanged(value, node, self._namespace)
        source = ast.unparse(node)
        names = sorted(set(_iterate_globals(symtable.symtable(source, "<main>", "exec"))))
        for name in (name for name, is_deferred in names if not is_deferred):
            self.add_name(name)
        submodules = sorted(set(self._iterate_submodules(node)))
        self.statements += [*(f"import {name} as _submodule" for name in submodules), source]
        for name in (name for name, is_deferred in names if is_deferred):
            if isinstance(node, ast.ClassDef):
                self.deferred_names.append(name)
            else:  # A later definition may call this function.
                self.add_name(name)

    def _iterate_submodules(self, definition: _Definition) -> Iterator[str]:
        """Yields `a.b` for an expression `a.b.c`, since `import a` may not import it."""

        def resolve_module(node: ast.AST) -> ModuleType | None:
            value = self._namespace.get(node.id) if isinstance(node, ast.Name) else None
            if isinstance(node, ast.Attribute) and (parent := resolve_module(node.value)):
                value = getattr(parent, node.attr, None)
            return value if isinstance(value, ModuleType) else None

        for node in ast.walk(definition):
            if isinstance(node, ast.Attribute) and (module := resolve_module(node)):
                yield module.__name__

    def _format_value(self, name: str, value: Any) -> str:
        if value is None or type(value) in (bool, int, str):
            return repr(value)
        pickler = _ValuePickler(self._is_definition)
        try:
            pickler.dump(value)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The global {name} cannot be sent to a worker process: {error}. "
                "Create it inside the function that uses it."
            ) from None
        if len(content := pickler.buffer.getvalue()) > MAX_VALUE_BYTES:
            raise InputError(
                f"The global {name} has {len(content):,} bytes, and the limit is "
                f"{MAX_VALUE_BYTES:,}. Load it from a file inside the function that uses it."
            )
        references = map(self._add_reference, pickler.references)
        if _UNPICKLE_SOURCE not in self.statements:
            self.statements.append(_UNPICKLE_SOURCE)
        return f"_unpickle_value({', '.join([repr(content), *references])})"

    def _add_reference(self, value: Any) -> str:
        """Returns an expression that has `value` in the module."""
        if type(value) in (set, frozenset):  # Its pickle would depend on PYTHONHASHSEED.
            items = sorted(self._format_value("set", item) for item in value)
            return f"{type(value).__name__}([{', '.join(items)}])"
        if self._is_definition(value):
            self.add_name(value.__name__)
            return value.__name__
        alias = f"_reference_{len(self.statements)}"
        self.statements.append(_format_import(value, alias))
        return alias


class _ValuePickler(cloudpickle.Pickler):
    """Leaves out the user's modules and definitions, which must be fingerprinted as source,
    and sets, which must be sorted."""

    def __init__(self, is_definition: Any) -> None:
        self.buffer, self._is_definition = io.BytesIO(), is_definition
        self.references: list[Any] = []
        super().__init__(self.buffer)

    def persistent_id(self, value: Any) -> int | None:
        module = inspect.getmodule(value) if _format_import(value, "_") else None
        is_imported = is_user_file(getattr(module, "__file__", None) or "")
        if is_imported or self._is_definition(value) or type(value) in (set, frozenset):
            self.references.append(value)
            return len(self.references) - 1
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # The position of a lambda must not change the fingerprint.
            code = value.replace(co_filename="<main>", co_firstlineno=1)
            return self.dispatch_table[CodeType](code)
        return super().reducer_override(value)


def _format_import(value: Any, alias: str) -> str:
    """Returns the statement that imports `value` as `alias`, or "" if there is none."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {alias}" if value.__name__ != "__main__" else ""
    if not callable(value):
        return ""
    module, name = getattr(value, "__module__", "__main__"), getattr(value, "__name__", "")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not value:
        return ""
    return f"from {module} import {name} as {alias}"


def _iterate_globals(
    table: symtable.SymbolTable, is_deferred: bool = False
) -> Iterator[tuple[str, bool]]:
    """Yields each global that may be read, and whether that is only once a function is called."""
    is_deferred |= table.get_type() == "function"
    for symbol in table.get_symbols():  # A class body reads a global until it assigns the name.
        if symbol.is_referenced() and (symbol.is_global() or table.get_type() == "class"):
            yield symbol.get_name(), is_deferred
    for child in table.get_children():
        yield from _iterate_globals(child, is_deferred)


@functools.cache  # Once found, a definition is unaffected by edits to the running script.
def _find_definition(value: Any) -> _Definition:
    """Returns the statement that has the code of `value`, or else the last one of its name."""
    namespace = vars(sys.modules["__main__"])
    members = vars(value).values() if isinstance(value, type) else [value]
    functions = list(filter(None, map(_get_main_function, members)))
    for function in functions:
        _check_script_unchanged(function.__code__, namespace.get("__file__"))
    sources = [(_read_source(f), f.__code__.co_firstlineno) for f in functions]
    if not any(source for source, _ in sources):
        cells = namespace.get("_ih", ())  # IPython's input history
        script = _read_file_source(namespace.get("__file__", ""))
        line = getattr(value, "__firstlineno__", 0)
        sources = [(source, line) for source in (*reversed(cells), script)]
    for source, line in sources:
        for node in reversed(_list_definitions(source)):
            first_line = min(part.lineno for part in (node, *node.decorator_list))
            if node.name == value.__name__ and (not line or first_line <= line <= node.end_lineno):
                return node
    raise InputError(
        f"The source of {value.__name__} was not found. Define it in a script, in a notebook "
        "cell without a cell magic, or in a module."
    )


def _check_script_unchanged(code: CodeType, script: str | None) -> None:
    """Raises `InputError` if `code` is from the running script, whose file no longer has it."""

    def iterate_code(parent: CodeType) -> Iterator[CodeType]:
        yield parent
        for constant in parent.co_consts:
            if isinstance(constant, CodeType):
                yield from iterate_code(constant)

    if code.co_filename != script:
        return
    with contextlib.suppress(SyntaxError):
        module = compile(_read_file_source(script), script, "exec", dont_inherit=True)
        if code in iterate_code(module):
            return
    raise InputError(
        f"{script} was edited after it started, so the source of {code.co_qualname} is lost. "
        "Run it again: finished runs are skipped."
    )


def _get_main_function(member: Any) -> FunctionType | None:
    """Returns the undecorated function of a method or property, if it is of `__main__`."""
    function = member.fget if isinstance(member, property) else member
    function = inspect.unwrap(function) if callable(function) else None
    if isinstance(function, FunctionType) and function.__module__ == "__main__":
        return function
    return None


def _read_source(function: FunctionType) -> str:
    filename = function.__code__.co_filename
    try:  # Only `inspect` finds the input of an interactive prompt.
        return _read_file_source(filename) or "".join(inspect.findsource(function)[0])
    except OSError:  # A method that `dataclass` generated
        return ""


def _read_file_source(filename: str) -> str:
    linecache.checkcache(filename)  # `%run` may have run an earlier version of the file.
    return "".join(linecache.getlines(filename))


@functools.cache
def _list_definitions(source: str) -> list[Any]:
    """Returns the `class` and `def` statements that bind globals, in source order."""

    def iterate_definitions(node: ast.AST) -> Iterator[_Definition]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.ClassDef | ast.FunctionDef):
                yield child
            else:
                yield from iterate_definitions(child)

    try:
        return list(iterate_definitions(ast.parse(source)))
    except SyntaxError:  # A cell that never ran
        return []


def _check_class_unchanged(cls: type, node: ast.ClassDef, namespace: dict[str, Any]) -> None:
    """Raises `InputError` if the statement would now define another class than `cls`."""
    for base in cls.__bases__:
        if base.__module__ == "__main__" and namespace.get(base.__name__) is not base:
            raise InputError(
                f"{base.__name__} was redefined after its subclass {cls.__name__}. "
                f"Run the definition of {cls.__name__} again."
            )
    names = [child.id for child in ast.walk(node) if isinstance(child, ast.Name)]
    literals = _get_literal_attributes(node)
    for name, member in vars(cls).items():
        if function := _get_main_function(member):
            is_method = function.__code__.co_qualname.startswith(f"{cls.__name__}.")
            is_changed = not is_method and name not in names and bool(_read_source(function))
        elif type(member) in (bool, int, float, str, tuple) and not name.startswith("_"):
            is_reassigned = names.count(name) == 1 and literals.get(name, member) != member
            is_changed = name not in names or is_reassigned
        else:
            continue
        if is_changed:
            raise InputError(
                f"{cls.__name__}.{name} was assigned after the class statement, which a worker "
                "process would not see. Define it in the class, or in a subclass."
            )


def _get_literal_attributes(node: ast.ClassDef) -> dict[str, Any]:
    literals = {}
    for statement in node.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                with contextlib.suppress(ValueError):
                    literals[name] = ast.literal_eval(value)  # type: ignore[arg-type]
    return literals
