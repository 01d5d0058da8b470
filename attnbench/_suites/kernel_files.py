"""Reads `--kernel` arguments, and looks at the files without running them."""

from __future__ import annotations

import ast
import hashlib
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from attnbench._backends._user import DECLARABLE, words_of
from attnbench._envs.needs import imported_by, module_files
from attnbench._errors import InputError
from attnbench._files import user_path

MAX_BYTES = 16 << 20
DEFAULT_FUNCTION = "attention"
PREPARE = "prepare"
_NAMED = re.compile(r"([^=/]+)=(.+)", re.DOTALL)
_FUNCTION = re.compile(r"(.+):([^\W\d]\w*)", re.DOTALL)


@dataclass(frozen=True)
class KernelFile:
    path: Path
    function: str  # empty for another package's backend, whose file holds BACKEND
    root: Path  # the folder from which its own imports resolve
    source_hash: str  # of the file, and of those beside it that it imports
    imports_triton: bool


@dataclass(frozen=True)
class Kernel:
    name: str
    argument: str
    files: tuple[KernelFile, ...]  # one for all environments, or one for each

    def file_for(self, side: int) -> KernelFile:
        return self.files[side if len(self.files) > 1 else 0]


def read_kernel(argument: str) -> Kernel:
    named = _NAMED.fullmatch(argument)
    if named and not Path(_split_function(argument)[0]).is_file():
        return Kernel(named[1], argument, tuple(map(_read_file, named[2].split(","))))
    file = _read_file(argument)
    stem = Path(_split_function(argument)[0]).stem
    return Kernel(f"{stem}:{file.function}" if _split_function(argument)[1] else stem, argument, (file,))


def _split_function(text: str) -> tuple[str, str]:
    match = _FUNCTION.fullmatch(text)
    return (match[1], match[2]) if match else (text, "")


def _read_file(text: str) -> KernelFile:
    name, function = _split_function(text)
    path = user_path(name).resolve()
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"--kernel needs a Python file, and {name} is {'not one' if path.exists() else 'not there'}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{name} is over {MAX_BYTES >> 20} MiB, the limit for a kernel's file. Is it the right one?")
    try:
        tree = ast.parse(path.read_bytes(), name)
    except (SyntaxError, ValueError, OSError) as error:
        raise InputError(f"Cannot read the kernel {name}: {error}. Fix the file, and save it as UTF-8.") from None
    function = function or (PREPARE if _prepares(tree) else DEFAULT_FUNCTION)
    if not {function, "*", "__getattr__"} & set(_bound_names(tree)):
        raise InputError(
            f"{name} has no function {function}. Define {function}(q, k, v, *, causal, scale), "
            f"or name another with {name}:FUNC."
        )
    root = path.parent
    while (root / "__init__.py").exists() and root.name:
        root = root.parent
    return hashed(path, function, root)


def _prepares(tree: ast.Module) -> bool:
    """Beside `attention`, the name is a helper's, unless it takes a kernel's arguments and returns a call."""
    names = set(_bound_names(tree))
    if DEFAULT_FUNCTION not in names:
        return PREPARE in names
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == PREPARE:
            parameters = {each.arg for each in (*node.args.args, *node.args.kwonlyargs)}
            makes_call = re.search(r"\b(lambda|def|partial)\b", "\n".join(map(ast.unparse, node.body)))
            return bool(makes_call and (node.args.kwarg or {"causal", "scale"} <= parameters))
    return False


def hashed(path: Path, function: str, root: Path) -> KernelFile:
    files, modules = _import_closure(path, root)
    digest = hashlib.sha256(function.encode())
    for content in sorted(file.read_bytes().replace(b"\r\n", b"\n") for file in files):
        digest.update(content)
    return KernelFile(path, function, root, digest.hexdigest()[:16], "triton" in modules)


def is_unchanged(file: KernelFile) -> bool:
    try:
        return hashed(file.path, file.function, file.root).source_hash == file.source_hash
    except OSError:
        return False


def sources_of(file: KernelFile) -> list[Path]:
    """The files that its hash covers."""
    try:
        return sorted(_import_closure(file.path, file.root)[0])
    except OSError:
        return [file.path]


def declared_by(file: KernelFile) -> set[str]:
    """What its SUPPORTS may name. Every feature, if only running the file would tell."""
    own = _parsed(file.path)
    # Its own hides that of a file which it imports.
    sources = [file.path] if own and "SUPPORTS" in _bound_names(own) else sources_of(file)
    trees = [tree for source in sources if (tree := _parsed(source))]
    uses = [
        node
        for tree in trees
        for node in ast.walk(tree)
        if "SUPPORTS" in (getattr(node, "id", ""), getattr(node, "name", ""))
    ]
    values = [
        node.value
        for tree in trees
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and "SUPPORTS" in _bound_names(node)
    ]
    try:
        declared = {word for value in values for word in words_of(ast.literal_eval(value))}
    except (ValueError, TypeError):
        return set(DECLARABLE)
    return declared & set(DECLARABLE) if len(values) == len(uses) else set(DECLARABLE)


def _bound_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            yield from _bound_names(node)


def _import_closure(start: Path, root: Path) -> tuple[set[Path], set[str]]:
    """The local files that `start` imports, directly or not, and the top-level names of all that they import."""
    files, modules, waiting = {start}, set(), [start]
    while waiting:
        file = waiting.pop()
        for level, parts in _imports(file):
            if not level:
                modules.add(parts[0])
            folders = file.parents[level - 1 : level] if level else (root, start.parent)
            for folder in folders if level or parts[0] not in ("torch", "triton") else ():
                found = set(module_files(folder, parts)) - files
                files |= found
                waiting += found
    return files, modules


# The sides look for edits from their own threads, and Python 3.11 can fail if it parses in two at once.
_PARSING = threading.Lock()


def _parsed(file: Path) -> ast.Module | None:
    try:
        with _PARSING:
            return ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, OSError):
        return None  # the worker reports it, if the file is ever imported


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    for node in ast.walk(tree) if (tree := _parsed(file)) else ():
        yield from ((level, name.split(".")) for level, name in imported_by(node))
