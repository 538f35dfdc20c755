"""The sparse Cholesky factorisation of ``Z'WZ + I`` for random effects, and its selected inverse.

Each grouping's own part of the matrix is block diagonal. The largest grouping is eliminated level
by level, and then each grouping that contains it, from the innermost outwards, which adds no new
blocks. What is left is crossed with those, and is solved densely, one connected set of levels at a
time. This is the layout of MixedModels.jl (Bates et al., 2025), extended to keep nesting sparse.

The many small matrices are stored with the levels on the last axis, so that arithmetic runs along
it. A vector, or several side by side, is a list with an array of shape (effects, vectors, levels)
for each grouping.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy  # whose sparse parts are then loaded only when they are used
from scipy.linalg import lapack

from linkfit.arrays import Floats, Integers
from linkfit.data.columns import cached_attribute
from linkfit.data.source import threaded_map

Pair: TypeAlias = tuple[int, int]
Blocks: TypeAlias = Mapping[Pair, Floats]
"""A symmetric matrix: for two groupings, an array of shape (effects, effects, cells)."""

_DENSE_SHARE = 0.06  # of entries that are not 0, above which BLAS beats a sparse product
_PANEL = 2**18  # entries of a product that are formed at a time


def sum_by(codes: Integers, values: Floats, count: int) -> Floats:
    """Sum the last axis of ``values`` into ``count`` groups."""
    sums = [np.bincount(codes, row, count) for row in values.reshape(-1, len(codes))]
    return np.array(sums, dtype=float).reshape(*values.shape[:-1], count)


def per_level(left: Floats, right: Floats) -> Floats:
    """Multiply two matrices at each level."""
    return np.einsum("ijl,jkl->ikl", left, right)


def _per_level_in_place(left: Floats, right: Floats) -> Floats:
    """The same for square matrices on the left, written over ``right`` a few levels at a time."""
    for start in range(0, right.shape[2], 4096):
        some = slice(start, start + 4096)
        right[:, :, some] = per_level(left[:, :, some], right[:, :, some])
    return right


def every_level(matrix: Floats, stack: Floats) -> Floats:
    """Multiply each level's matrix by the same one, on the left."""
    return np.dot(matrix, stack.reshape(len(stack), -1)).reshape(len(matrix), *stack.shape[1:])


def inner(left: Sequence[Floats], right: Sequence[Floats]) -> Floats:
    """The inner product of each of some vectors with each of others."""
    products = (
        a @ b.T for each in zip(left, right, strict=True) for a, b in zip(*each, strict=True)
    )
    return np.asarray(sum(products))


def _transposed(stack: Floats) -> Floats:
    return stack.swapaxes(0, 1)


class Cells(NamedTuple):
    """The pairs of levels, from two groupings, that occur together. They are in sorted order."""

    of_row: Integers
    first: Integers
    second: Integers


class BlockPattern:
    """Which levels of the groupings meet in some row, and so the order of elimination."""

    def __init__(
        self, codes: Sequence[Integers], shapes: Sequence[tuple[int, int]], threads: int | None = 1
    ) -> None:
        """Take each row's level in each grouping, and each grouping's effects and levels."""
        self.shapes, self.threads = shapes, threads
        by_size = sorted(range(len(shapes)), key=lambda g: -shapes[g][0] * shapes[g][1])
        self.nested = [self._innermost(codes, by_size)]
        for g in sorted(by_size, key=lambda g: -shapes[g][1]):
            if g not in self.nested and self._is_nested(codes, self.nested[-1], g):
                self.nested.append(g)
        self.crossed = [g for g in by_size if g not in self.nested]
        self.order = self.nested + self.crossed
        self.cells = {(g, g): Cells(codes[g], *[np.arange(shapes[g][1])] * 2) for g in self.order}
        for g, h in combinations(self.order, 2):
            cells, of_row = np.unique(codes[g] * shapes[h][1] + codes[h], return_inverse=True)
            self.cells[g, h] = Cells(of_row, *np.divmod(cells, shapes[h][1]))
        ends = list(accumulate((shapes[g][0] * shapes[g][1] for g in self.crossed), initial=0))
        self.starts, self.crossed_size = dict(zip(self.crossed, ends, strict=False)), ends[-1]
        self._layouts: dict[Pair, tuple[Integers, Integers]] = {}

    def _innermost(self, codes: Sequence[Integers], by_size: Sequence[int]) -> int:
        """The largest grouping, or the one with the most levels among those nested in it."""
        inside = [g for g in by_size[1:] if self._is_nested(codes, g, by_size[0])]
        return max([by_size[0], *inside], key=lambda g: self.shapes[g][1])

    def _is_nested(self, codes: Sequence[Integers], inside: int, outside: int) -> bool:
        parents = np.zeros(self.shapes[inside][1], dtype=np.intp)
        parents[codes[inside]] = codes[outside]
        return bool((parents[codes[inside]] == codes[outside]).all())

    def after(self, g: int) -> list[int]:
        """The groupings that are eliminated later than this one."""
        return self.order[self.order.index(g) + 1 :]

    @cached_attribute
    def updates(self) -> dict[int, list[tuple[int, int, Integers]]]:
        """For each nested grouping, where its cells fall among those of an outer grouping.

        An entry ``(outer, h, target)`` maps the cells of ``(g, h)`` to those of ``(outer, h)``.
        """
        found: dict[int, list[tuple[int, int, Integers]]] = {g: [] for g in self.nested}
        for g, outer in combinations(self.nested, 2):
            for h in outer, *self.after(outer):
                target = np.empty(len(self.cells[g, h].first), dtype=np.intp)
                target[self.cells[g, h].of_row] = self.cells[outer, h].of_row
                found[g].append((outer, h, target))
        return found

    @cached_attribute
    def components(self) -> list[Integers]:
        """The sets of crossed effects that must be solved together.

        Sets of one size are the rows of one array. If splitting saves little, all are one set.
        """
        whole: list[Integers] = [np.arange(self.crossed_size)[None]]
        if self.crossed_size <= 100:
            return whole

        ends = np.cumsum([0, *(levels for _, levels in self.shapes)])
        links = [(ends[g] + c.first, ends[h] + c.second) for (g, h), c in self.cells.items()]
        edges = tuple(map(np.concatenate, zip(*links, strict=True)))
        graph = scipy.sparse.coo_array((np.ones(len(edges[0])), edges), shape=(ends[-1],) * 2)
        of_level = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
        labels = np.concatenate(
            [np.tile(of_level[ends[g] : ends[g + 1]], self.shapes[g][0]) for g in self.crossed]
        )
        sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
        if sizes.max() > 0.8 * self.crossed_size:
            return whole
        return [order[sizes[labels[order]] == size].reshape(-1, size) for size in np.unique(sizes)]

    def cross(self, columns: Sequence[Floats], weights: Floats) -> dict[Pair, Floats]:
        """``Z'WZ``, given each grouping's columns of ``Z`` as an array of effects by rows."""
        weighted, blocks = [each * weights for each in columns], {}
        for (g, h), cells in self.cells.items():
            block = blocks[g, h] = np.empty((len(columns[g]), len(columns[h]), len(cells.first)))
            for j, k in np.ndindex(block.shape[:2]):
                if g == h and k < j:
                    block[j, k] = block[k, j]
                else:
                    products = weighted[g][j] * columns[h][k]
                    block[j, k] = np.bincount(cells.of_row, products, len(cells.first))
        return blocks

    def quadratic_forms(self, columns: Sequence[Floats], blocks: Blocks) -> Floats:
        """The diagonal of ``Z B Z'``, with a value for each row."""
        forms = (
            np.einsum(
                "jn,jkn,kn->n",
                columns[g],
                (block * (1 + (g != h))).take(self.cells[g, h].of_row, -1),
                columns[h],
            )
            for (g, h), block in blocks.items()
        )
        return np.asarray(sum(forms))

    def times(
        self, blocks: Blocks, vectors: Sequence[Floats], *, overwrite: bool = False
    ) -> list[Floats]:
        """Multiply vectors by a symmetric matrix. With ``overwrite``, it may reuse their memory."""
        multiply = _per_level_in_place if overwrite and len(vectors) == 1 else per_level
        result = [multiply(blocks[g, g], vector) for g, vector in enumerate(vectors)]
        for g, h in combinations(self.order, 2):
            matrix = self.matrix((g, h), blocks[g, h])
            result[g] += self.stacked(g, matrix @ _flattened(vectors[h]))
            result[h] += self.stacked(h, matrix.T @ _flattened(vectors[g]))
        return result

    def matrix(self, pair: Pair, block: Floats) -> "scipy.sparse.csr_array":
        """One block as a sparse matrix, in which each effect's levels are consecutive."""
        (height, rows), (width, columns) = (self.shapes[g] for g in pair)
        if pair not in self._layouts:
            cells = self.cells[pair]
            indices = np.tile((cells.second[:, None] + columns * np.arange(width)).ravel(), height)
            counts = np.tile(np.bincount(cells.first, minlength=rows) * width, height)
            self._layouts[pair] = (
                indices.astype(np.int32),
                np.append(0, counts.cumsum()).astype(np.int32),
            )
        values = block.swapaxes(1, 2).ravel()
        return scipy.sparse.csr_array(
            (values, *self._layouts[pair]), shape=(height * rows, width * columns)
        )

    def stacked(self, g: int, flat: Floats) -> Floats:
        """Reshape vectors from the order of `matrix`."""
        return flat.reshape(*self.shapes[g], -1).swapaxes(1, 2)

    def crossed_places(self, g: int, levels: Integers) -> Integers:
        """Where a crossed grouping's effects stand among them all, by effect and then level."""
        effects, count = self.shapes[g]
        return self.starts[g] + count * np.arange(effects)[:, None] + levels


def _flattened(vectors: Floats) -> Floats:
    return vectors.swapaxes(1, 2).reshape(-1, vectors.shape[1])


class _Elimination(NamedTuple):
    """One nested grouping's part of the factor."""

    grouping: int
    root: Floats
    """The inverse of each level's lower Cholesky factor."""

    links: Mapping[int, Floats]
    """The root times the grouping's block with each later grouping."""

    crossed: Any
    """The links with any crossed groupings as one matrix, which is sparse or dense."""


@dataclass(frozen=True)
class BlockCholesky:
    """The factor of a positive definite matrix that has a `BlockPattern`."""

    pattern: BlockPattern
    steps: Sequence[_Elimination]
    remainder: "_SchurComplement | None"
    log_determinant: float

    @staticmethod
    def of(pattern: BlockPattern, matrix: Blocks) -> "BlockCholesky | None":
        """Factorise the matrix; None if it is not positive definite."""
        blocks, steps, log_determinant = dict(matrix), [], 0.0
        for g in pattern.nested:
            root = _inverse_root(blocks[g, g])
            log_determinant -= 2 * float(np.log(np.diagonal(root)).sum())
            links = {
                h: per_level(root.take(pattern.cells[g, h].first, -1), blocks[g, h])
                for h in pattern.after(g)
            }
            for outer, h, target in pattern.updates[g]:
                spread = links[outer].take(pattern.cells[g, h].first, -1)
                products = per_level(_transposed(spread), links[h])
                blocks[outer, h] = blocks[outer, h] - sum_by(
                    target, products, blocks[outer, h].shape[2]
                )
            steps.append(_Elimination(g, root, links, _crossed_matrix(pattern, g, links)))
        if not np.isfinite(log_determinant):
            return None
        if not pattern.crossed:
            return BlockCholesky(pattern, steps, None, log_determinant)
        remainder = _SchurComplement.of(pattern, blocks, [step.crossed for step in steps])
        if remainder is None:
            return None
        return BlockCholesky(pattern, steps, remainder, log_determinant + remainder.log_determinant)

    def solve(self, vectors: Sequence[Floats], *, overwrite: bool = False) -> list[Floats]:
        """Multiply vectors by the inverse. With ``overwrite``, their memory may be reused."""
        pattern, result = self.pattern, list(vectors)
        multiply = _per_level_in_place if overwrite else per_level
        rest: Any = pattern.crossed and np.vstack([_flattened(result[g]) for g in pattern.crossed])
        for g, root, links, crossed in self.steps:
            result[g] = multiply(root, result[g])
            for h in links.keys() - pattern.starts:
                products = per_level(_transposed(links[h]), result[g])
                result[h] = result[h] - sum_by(
                    pattern.cells[g, h].second, products, result[h].shape[2]
                )
            if self.remainder:
                rest = rest - crossed.T @ _flattened(result[g])
        if self.remainder:
            rest = self.remainder.solve(rest)
            pieces = np.split(rest, list(pattern.starts.values())[1:])
            for g, piece in zip(pattern.crossed, pieces, strict=True):
                result[g] = pattern.stacked(g, piece)
        for g, root, links, crossed in reversed(self.steps):
            for h in links.keys() - pattern.starts:
                result[g] -= per_level(links[h], result[h].take(pattern.cells[g, h].second, -1))
            if self.remainder:
                result[g] -= pattern.stacked(g, crossed @ rest)
            result[g] = multiply(_transposed(root), result[g])
        return result

    def selected_inverse(self) -> dict[Pair, Floats]:
        """The blocks of the inverse where the matrix has blocks, by Takahashi's recursion."""
        pattern, inverse = self.pattern, {}
        rest = self.remainder and self.remainder.inverse()
        for g, h in combinations_with_replacement(pattern.crossed, 2):
            _, first, second = pattern.cells[g, h]
            rows, columns = pattern.crossed_places(g, first), pattern.crossed_places(h, second)
            inverse[g, h] = _entries(rest, rows[:, None], columns)
        for g, root, links, crossed in reversed(self.steps):
            levels = root.shape[2]
            # The links times the inverse of all that follows, in the cells that the links have.
            products = {h: np.zeros_like(link) for h, link in links.items()}
            for h, places, values in _sampled_product(pattern, g, crossed, rest):
                products[h][places] = values
            for outer, h, target in pattern.updates[g]:
                first, known = pattern.cells[g, h].first, inverse[outer, h].take(target, -1)
                products[h] += per_level(links[outer].take(first, -1), known)
                if h != outer:
                    products[outer] += sum_by(
                        first, per_level(links[h], _transposed(known)), levels
                    )
            own = root
            for h, product in products.items():
                first = pattern.cells[g, h].first
                inverse[g, h] = -per_level(_transposed(root.take(first, -1)), product)
                gain = sum_by(first, per_level(product, _transposed(links[h])), levels)
                own = own + per_level(gain, root)
            inverse[g, g] = per_level(_transposed(root), own)
        return inverse


def _inverse_root(blocks: Floats) -> Floats:
    """The inverse of each level's lower Cholesky factor; NaN where it has none."""
    root = np.zeros_like(blocks)
    for j in range(len(blocks)):
        pivot = blocks[j, j]
        if j:
            row = np.einsum("ikl,kl->il", root[:j, :j], blocks[j, :j])
            root[j, :j] = -np.einsum("il,ikl->kl", row, root[:j, :j])
            pivot = pivot - np.einsum("il,il->l", row, row)
        root[j, j] = 1
        root[j, : j + 1] /= np.sqrt(pivot)
    return root


def _crossed_matrix(pattern: BlockPattern, g: int, links: Mapping[int, Floats]) -> Any:
    if not pattern.crossed:
        return None
    parts = [pattern.matrix((g, h), links[h]) for h in pattern.crossed]
    matrix = parts[0] if len(parts) == 1 else scipy.sparse.hstack(parts, format="csr")
    is_full = matrix.nnz > _DENSE_SHARE * matrix.shape[0] * matrix.shape[1]
    return (
        matrix.toarray()
        if is_full and len(pattern.components[0]) == len(pattern.components) == 1
        else matrix
    )


def _sampled_product(
    pattern: BlockPattern, g: int, links: Any, inverse: Any
) -> Iterator[tuple[int, tuple[Any, ...], Floats]]:
    """Yield ``links @ inverse`` in the cells of each crossed grouping, a few levels at a time."""
    if not pattern.crossed:
        return
    effects, levels = pattern.shapes[g]
    stride = max(_PANEL // max(each.shape[1] for each in pattern.components), 1)

    def panel(place: tuple[int, ...]) -> list[tuple[int, tuple[Any, ...], Floats]]:
        (effect, start), found = place, []
        low, high = start * stride, min((start + 1) * stride, levels)
        product = links[effect * levels + low : effect * levels + high] @ inverse
        for h in pattern.crossed:
            _, first, second = pattern.cells[g, h]
            own = slice(*first.searchsorted([low, high]))
            values = _entries(product, first[own] - low, pattern.crossed_places(h, second[own]))
            found.append((h, (effect, slice(None), own), values))
        return found

    places = np.ndindex(effects, -(-levels // stride))
    for found in threaded_map(panel, places, pattern.threads if levels > stride else 1):
        yield from found


def _entries(matrix: Any, rows: Integers, columns: Integers) -> Floats:
    """Some entries of a matrix that may be sparse."""
    rows, columns = np.broadcast_arrays(rows, columns)
    return np.asarray(matrix[rows.flatten(), columns.flatten()]).reshape(rows.shape)


@dataclass(frozen=True)
class _SchurComplement:
    """The factor of what the crossed groupings are left with: one matrix, or many small ones."""

    log_determinant: float
    lower: Floats | None = None
    """The dense factor, if all the effects are one set."""

    blockwise_inverse: Any = None
    """Otherwise the inverse itself, which is sparse."""

    @staticmethod
    def of(
        pattern: BlockPattern, blocks: Blocks, links: Sequence[Any]
    ) -> "_SchurComplement | None":
        entries = []
        for g, h in combinations_with_replacement(pattern.crossed, 2):
            _, first, second = pattern.cells[g, h]
            places = pattern.crossed_places(g, first)[:, None], pattern.crossed_places(h, second)
            rows, columns = (each.ravel() for each in np.broadcast_arrays(*places))
            entries.append((blocks[g, h].ravel(), rows, columns))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        known = sum((each.T @ each for each in links[1:]), links[0].T @ links[0])
        if len(pattern.components[0]) == len(pattern.components) == 1:
            matrix = known.toarray() if scipy.sparse.issparse(known) else known
            matrix = (
                np.negative(matrix, out=matrix)
                if matrix.flags.f_contiguous
                else np.negative(matrix, out=matrix).T
            )
            matrix[columns, rows] += values
            lower, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
            return None if failed else _SchurComplement(2 * np.log(lower.diagonal()).sum(), lower)
        own = scipy.sparse.csr_array((values, (columns, rows)), shape=known.shape)
        return _SchurComplement._blockwise(pattern.components, scipy.sparse.csr_array(own - known))

    @staticmethod
    def _blockwise(components: Sequence[Integers], matrix: Any) -> "_SchurComplement | None":
        """Invert each set of effects by itself, from the matrix's lower triangle."""
        entries, log_determinant = [], 0.0
        for sets in components:
            rows = sets[:, :, None].repeat(sets.shape[1], axis=2)
            columns = rows.swapaxes(1, 2)
            try:
                lower = np.linalg.cholesky(_entries(matrix, rows, columns))
            except np.linalg.LinAlgError:
                return None
            log_determinant += 2 * np.log(np.diagonal(lower, 0, 1, 2)).sum()
            root = np.linalg.inv(lower)
            entries.append(((root.swapaxes(1, 2) @ root).ravel(), rows.ravel(), columns.ravel()))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        inverse = scipy.sparse.csr_array((values, (rows, columns)), shape=matrix.shape)
        return _SchurComplement(log_determinant, None, inverse)

    def solve(self, vectors: Floats) -> Floats:
        if self.lower is None:
            return np.asarray(self.blockwise_inverse @ vectors)
        return np.asarray(lapack.dpotrs(self.lower, vectors, lower=True)[0])

    def inverse(self) -> Any:
        if self.lower is None:
            return self.blockwise_inverse
        half = lapack.dpotri(self.lower, lower=True)[0]
        whole = half + half.T
        np.fill_diagonal(whole, half.diagonal())
        return whole if whole.flags.c_contiguous else whole.T
