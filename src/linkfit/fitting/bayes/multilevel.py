"""Draw from the posterior, or the prior, of a model with random effects or smooths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from linkfit.arrays import Floats
from linkfit.engine.precisions import cholesky_factor
from linkfit.errors import ConvergenceError, DataError
from linkfit.fitting.bayes.effects import GroupDraws, PosteriorEffects
from linkfit.fitting.bayes.latent import LatentModel
from linkfit.fitting.bayes.pilot import Pilot, find_pilots
from linkfit.fitting.bayes.priors import JointPrior
from linkfit.fitting.bayes.sample import Drawn, SamplerSettings, prior_draws, sample
from linkfit.fitting.bayes.variances import VarianceBlock, variance_blocks
from linkfit.fitting.mixed.covariance import (
    CovarianceStructure,
    check_identified,
    working_transforms,
)
from linkfit.fitting.mixed.likelihood import EffectsMatrix
from linkfit.fitting.notes import Note
from linkfit.fitting.penalties import roughness_of
from linkfit.fitting.problem import Problem, find_feasible_start
from linkfit.fitting.uncertainty import PosteriorDraws
from linkfit.messages import encode

MOST_CROSSED = 1_000
"""As `limits.CROSSED_EFFECTS`, but for a matrix that is factorised at every step of the sampler."""

_AVERAGED = 100  # draws over which a smooth's effective degrees of freedom are averaged
_WORK_PER_ROW = 10  # multiplications in a factorisation that take about as long as one row


@dataclass(frozen=True)
class MultilevelSampler:
    """A multilevel model that is ready to be sampled."""

    model: LatentModel
    transforms: list[Floats]
    """For each grouping, the map to the user's effects from those that have the priors."""

    pilots: list[Pilot]
    """Empty for the prior alone."""

    @staticmethod
    def of(problem: Problem, prior: JointPrior, *, with_data: bool) -> "MultilevelSampler":
        """Lay out the effects, and find the posterior's modes."""
        blocks, groupings = list(variance_blocks(problem)), problem.model.design.groupings
        centred = {each.name for each in prior.components if each.centred}
        transforms = [
            block_diag(*(_centring(b, centred) for b in blocks if b.grouping is grouping))
            for grouping in groupings
        ]
        rows = problem.model.all_rows()
        effects = None
        if groupings:
            effects = EffectsMatrix.of(rows, transforms, [range(each.size) for each in groupings])
            effects.check_size(groupings, MOST_CROSSED)
        batch = problem.layout.batch(rows, problem.model.matrix_kind())
        origin = _origin(problem) if with_data else np.zeros(problem.layout.size)
        model = LatentModel(problem, prior, blocks, batch, effects, origin)
        with np.errstate(all="ignore"):
            return MultilevelSampler(model, transforms, find_pilots(model) if with_data else [])

    @property
    def iterations(self) -> int:
        """The rounds that the search for the mode took."""
        return self.pilots[0].rounds if self.pilots else 0

    @property
    def other_modes(self) -> tuple[Floats, ...]:
        """Any other points at which the posterior has a mode."""
        return tuple(each.location for each in self.pilots[1:])

    def notes(self) -> Iterator[Note]:
        """Say which variances the data cannot separate."""
        model, latent = self.model.problem.model, self.model
        if not (latent.effects and self.pilots):
            return
        transforms, groupings = working_transforms(model), model.design.groupings
        z = EffectsMatrix.of(latent.batch.rows, transforms, [range(g.size) for g in groupings])
        try:
            structure = CovarianceStructure.of(groupings)
            check_identified(model, z.cross(latent.batch.outcome.weigh(1.0)), structure)
        except DataError as reason:
            yield Note(f"The priors decide what the data cannot. {encode(reason)}")

    def draw(self, settings: SamplerSettings) -> Drawn:
        """Draw the parameters and the effects."""
        model, random = self.model, np.random.default_rng([settings.seed, 1])
        if not self.pilots:
            return self._gather(*self._from_prior(settings.draws * settings.chains, random), None)
        density = self.pilots[0].density
        work = len(model.batch) * (not density.is_quadratic) + density.pattern.work / _WORK_PER_ROW
        details = dict(
            vars(sample(density, self.pilots[0].reparameterisation, settings, int(work)))
        )
        coordinates, size = details.pop("points"), model.prior.size
        points, effects = (
            np.empty((len(coordinates), size)),
            np.empty((len(coordinates), model.count)),
        )
        stride, variances = max(len(points) // _AVERAGED, 1), []
        with np.errstate(all="ignore"):
            for s, own in enumerate(coordinates):
                normals = random.standard_normal(size + model.count - len(own))
                found = density.locate(np.concatenate([own, normals]))
                points[s], effects[s] = found.point, found.x[: model.count]
                if s % stride == 0 and model.problem.model.has_smooths:
                    variances.append(self._shrinkage(found.point, density.coefficient_root(found)))
        drawn = self._gather(points, effects, settings.chains)
        if variances:
            details["effective_df"] = 1 - np.mean(variances, axis=0)
        return drawn._replace(details=details)

    def _shrinkage(self, point: Floats, root: Floats) -> Floats:
        """Each coefficient's posterior variance, as a share of that which its smooth allows."""
        roughness = roughness_of(self.model.problem.objective)
        assert roughness
        precisions = np.exp(-2 * point[-len(roughness.curves) :]) @ roughness.unit_penalties
        return np.asarray(precisions * np.square(root).sum(axis=1))

    def _factors(self, points: Floats) -> Iterator[Floats]:
        """For each block, its covariance's factor in each draw."""
        blocks = self.model.blocks
        start = points.shape[1] - sum(len(block.entries) for block in blocks)
        for block in blocks:
            yield np.array([cholesky_factor(each[start:], len(block.names)) for each in points])
            start += len(block.entries)

    def _from_prior(self, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        model, size = self.model, len(self.model.origin)
        points = np.ascontiguousarray(
            prior_draws(model.problem.objective, model.prior, count, random)
        )
        x = np.hstack([np.zeros((count, model.count)), points[:, :size]])
        for factors, (places, weights) in zip(self._factors(points), model.members(), strict=True):
            x[:, places] = factors @ random.standard_normal((count, *places.shape)) / weights**0.5
        points[:, :size] = x[:, model.count :]
        return points, x[:, : model.count]

    def _gather(self, points: Floats, effects: Floats, chains: int | None) -> Drawn:
        model, design = self.model, self.model.problem.model.design
        factors, groups = list(zip(model.blocks, self._factors(points), strict=True)), []
        components: dict[str, Floats] = {}
        for grouping, transform, places in zip(
            design.groupings, self.transforms, model.places, strict=True
        ):
            whole = np.zeros((len(points), *transform.shape))
            for block, own in (pair for pair in factors if pair[0].grouping is grouping):
                span = slice(block.columns.start, block.columns.stop)
                whole[:, span, span] = own
            groups.append(GroupDraws.of(grouping, transform, whole, effects[:, places]))
            components |= groups[-1].components()
        components |= {b.names[0]: own[:, 0, 0] for b, own in factors if b.grouping is None}
        size = len(model.origin)
        draws = PosteriorDraws.of(points[:, : size + bool(model.normaliser)], size, chains)
        random = PosteriorEffects(tuple(groups), None) if groups else None
        return Drawn(points, replace(draws, components=components), {}, random)


def _centring(block: VarianceBlock, centred: set[str]) -> Floats:
    """The map from a block's effects, with the intercept at the means if its prior is."""
    transform = np.eye(len(block.names))
    if block.means is not None and block.names[0] in centred:
        transform[0] -= block.means
    return transform


def _origin(problem: Problem) -> Floats:
    """Starting coefficients that give every row a valid mean, with each smooth a line."""
    likelihood, roughness = (
        replace(problem.objective, penalty=None),
        roughness_of(problem.objective),
    )
    free = 1.0 if roughness is None else roughness.diagonal == 0
    for guess in problem.starts:
        start = find_feasible_start(likelihood, guess * free)
        if start is not None and likelihood.evaluate(start * free, 0).feasible:
            return start * free
    family = likelihood.family
    raise ConvergenceError(
        f"No coefficients were found that give every row a valid {family.name} mean with the "
        f"{family.link.name} link. Add an intercept, or use another link."
    )
