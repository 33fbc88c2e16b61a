"""Which concepts and mentions take part, and how many each filter removes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import flags, per_value, positions, strings, whole
from phenospark.config.associations import PHENOTYPE, AssociationSettings
from phenospark.errors import InputError
from phenospark.mentions.codes import Codebook
from phenospark.mentions.context import doubts, having
from phenospark.mentions.records import Records
from phenospark.readers.cells.semantic_types import types_in
from phenospark.readers.cells.words import section_name
from phenospark.tables.associations import ATTRITION

FILTERS = ["negated", "family", "certainty", "past", "section"]
NATURES = ["drug", "disease", "symptom"]
MAX_CONCEPTS = 100_000
MAX_OTHERS = 10_000  # mediators that are no drug, disease or symptom: the commonest
# What a mention is good for. The filters decide only whether it counts toward a pair's end.
COUNTED, CURRENT, RECORDED = 1, 2, 4


@dataclass(frozen=True)
class Group:
    """Several concepts as one: a drug with its products, or a phenotype with the concepts that name it."""

    id: str
    name: str | None
    entity: str
    members: list[str]


@dataclass(frozen=True)
class Selection:
    """The first `size` columns can be a pair's ends: concepts in id order, then the groups. Any can be a mediator."""

    settings: AssociationSettings
    columns: pa.Array
    names: pa.Array
    size: int
    groups: Sequence[Group]
    natures: dict[str, np.ndarray]  # per column, whatever the pairs call it
    typed: pa.Array  # every concept of a wanted type, however rare
    typed_membership: np.ndarray  # entities by those concepts

    @classmethod
    def of(cls, concepts: pa.Table, settings: AssociationSettings, groups: Sequence[Group] = ()) -> "Selection":
        cuis = whole(concepts["cui"])
        products = positions(cuis, strings(cui for one in groups if one.entity == "drug" for cui in one.members)) >= 0
        of_entity = {
            name: _of_types(concepts, types) | (products & (name == "drug"))
            for name, types in (settings.known_types | settings.entities).items()
        }
        absent = [name for name in settings.entities if not of_entity[name].any()]
        blocked = [kind for kind in settings.kinds if set(kind) & set(absent)]
        if len(blocked) > (1 if settings.drugs and not settings.pairs else 0):  # a drug needs symptoms or diseases
            name = next(name for name in absent if name in blocked[0])
            raise InputError(
                f"no concept is a {name} ({', '.join(settings.entities[name])}): choose other --pairs, set"
                " associations.types, or give semantic types, in the mentions or as MRSTY.RRF in --knowledge"
            )
        membership = np.stack([of_entity[name] for name in settings.entities])
        typed = membership.any(axis=0)
        tested = typed & (concepts["mentions"].to_numpy() >= settings.min_count)
        if tested.sum() > MAX_CONCEPTS:
            raise InputError(
                f"{tested.sum():,} concepts are selected, over the limit of {MAX_CONCEPTS:,}: raise"
                " associations.min_count"
            )
        patients, clinical = concepts["affirmed_patients"].to_numpy(), np.any([of_entity[one] for one in NATURES], 0)
        others = np.flatnonzero(~tested & ((patients >= settings.min_count) | products) & (settings.method != "paper"))
        others = others[np.argsort(-patients[others], kind="stable")]
        others = others[clinical[others] | (np.cumsum(~clinical[others]) <= MAX_OTHERS)]

        def laid_out(per_concept: pa.Array, per_group: list) -> pa.Array:
            parts = per_concept.filter(tested), pa.array(per_group, per_concept.type), per_concept.take(others)
            return pa.concat_arrays(parts)

        like = ["disease" if one.entity == PHENOTYPE else one.entity for one in groups]
        natures = {name: flags(laid_out(pa.array(of_entity[name]), [one == name for one in like])) for name in NATURES}
        columns = laid_out(cuis, [one.id for one in groups])
        names = pc.coalesce(laid_out(whole(concepts["name"]), [one.name for one in groups]), columns)
        size = int(tested.sum()) + len(groups)
        return cls(settings, columns, names, size, groups, natures, cuis.filter(typed), membership[:, typed])

    @property
    def group_columns(self) -> np.ndarray:
        return np.arange(self.size - len(self.groups), self.size)

    def columns_of(self, cuis: pa.Array) -> np.ndarray:
        """Each concept's own column, or -1. A group may have the id of one of its members."""
        own = np.delete(np.arange(len(self.columns), dtype=np.int32), self.group_columns)
        return np.r_[own, np.int32(-1)][positions(cuis, self.columns.take(own))]

    @cached_property
    def members(self) -> dict[str, np.ndarray]:
        """Per entity, which of the first `size` columns are its ends. With `drugs`, only they are drugs."""
        found = positions(self.columns[: self.size - len(self.groups)], self.typed)
        concepts = dict(zip(self.settings.entities, self.typed_membership[:, found], strict=True))
        concepts |= dict.fromkeys([PHENOTYPE, *["drug"] * bool(self.settings.drugs)], np.zeros(len(found), bool))
        of_group = np.array([one.entity for one in self.groups], object)
        return {name: np.r_[of_concept, of_group == name] for name, of_concept in concepts.items()}

    def ends(self, kinds: Sequence[tuple[str, str]], side: int) -> np.ndarray:
        """Which of the first `size` columns can be the source (0) or the target (1) of these kinds of pair."""
        return np.any([np.zeros(self.size, bool), *(self.members[kind[side]] for kind in kinds)], axis=0)

    def _first_failed(self, contexts: pa.Table) -> np.ndarray:
        """Entities by contexts: the first filter that drops such a mention, or len(FILTERS). Unknown passes."""
        settings, doubted = self.settings, doubts(contexts)

        def in_sections(names: list[str]) -> np.ndarray:
            return having(contexts, "section", *filter(None, map(section_name, names)))

        nowhere = np.zeros(len(contexts), bool)
        sections = {
            "symptom": in_sections(settings.dropped_symptom_sections),
            "drug": in_sections(settings.not_drug_sections),
        }
        if settings.method == "paper":
            elsewhere = contexts["section"].is_valid().to_numpy() & ~in_sections(settings.drug_sections)
            sections["drug"] = elsewhere if settings.drug_sections else nowhere
        common = [
            doubted["negated"],
            doubted["family"],
            doubted["uncertain"],
            having(contexts, "temporality", "past") & settings.drop_past,
        ]
        return np.stack(
            [np.argmax([*common, sections.get(name, nowhere), ~nowhere], axis=0) for name in settings.entities]
        )

    def sieve(self, codebook: Codebook) -> "Sieve":
        columns, contexts = self.columns_of(codebook.cuis), codebook.contexts
        membership = np.c_[self.typed_membership, np.zeros(len(self.typed_membership), bool)]
        is_drug = np.r_[self.natures["drug"], False][columns]
        roles = np.r_[membership[:, positions(codebook.cuis, self.typed)], [is_drug, columns >= 0]]
        marks = [codebook.affirmed, having(contexts, "section", "allergies"), having(contexts, "temporality", "past")]
        fates = np.r_[self._first_failed(contexts), marks]
        (roles, role), (fates, fate) = (np.unique(rows, axis=1, return_inverse=True) for rows in (roles, fates))
        (*members, is_drug, is_column), (*failed, affirmed, allergy, past) = roles, fates
        # Entities by filters by each combination of a concept's roles and a context's fates.
        outcomes = np.stack(
            [
                np.kron(one, two == np.arange(len(FILTERS) + 1)[:, None])
                for one, two in zip(members, failed, strict=True)
            ]
        )
        counted = outcomes[:, -1].any(axis=0).reshape(len(is_column), -1)
        recorded = (affirmed > 0) & ~np.outer(is_drug, allergy > 0) & (self.settings.method != "paper")
        uses = (counted * COUNTED + (past == 0) * CURRENT + RECORDED) * (is_column[:, None] & (counted | recorded))
        classes = (role.ravel() * len(affirmed)).astype(np.int32), fate.ravel().astype(np.int32)
        return Sieve(columns, *classes, outcomes, uses.ravel().astype(np.uint8))

    def attrition(self, tally: np.ndarray) -> pa.Table:
        rows = []
        for name, counts in zip(self.settings.entities, tally.tolist(), strict=True):
            left = sum(counts)
            rows.append({"entity": name, "step": "selected", "removed": 0, "remaining": left})
            for step, removed in zip(FILTERS, counts, strict=False):
                left -= removed
                rows.append({"entity": name, "step": step, "removed": removed, "remaining": left})
                if removed and not left:
                    hint = ": see the section settings under `associations`" if step == "section" else ""
                    raise InputError(f"the {step} filter removed all {removed:,} remaining {name} mentions{hint}")
        return ATTRITION.from_rows(rows)


def _of_types(concepts: pa.Table, types: list[str]) -> np.ndarray:
    wanted = {one for given in types for one in types_in(given)}
    return flags(per_value(concepts["semantic_type"], lambda text: not wanted.isdisjoint(types_in(text)), pa.bool_()))


@dataclass(frozen=True)
class Sieve:
    """The selection as lookup tables. A mention's class is the sum of a number for its concept and its context."""

    column_of_concept: np.ndarray
    class_of_concept: np.ndarray
    class_of_context: np.ndarray
    outcomes: np.ndarray
    uses: np.ndarray  # per class

    def apply(self, records: Records) -> tuple[np.ndarray, np.ndarray]:
        """What each mention is good for, or 0; and per entity what each filter removed and left."""
        classes = self.class_of_concept.take(records.concept) + records.per_mention(self.class_of_context)
        return self.uses.take(classes), self.outcomes @ np.bincount(classes, minlength=len(self.uses))
