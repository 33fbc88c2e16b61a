"""The default method's one verdict for each pair, and the order in which the pairs are listed."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phenospark.arrays import flags, positions, strings, with_columns
from phenospark.associations import statistics
from phenospark.associations.screening import Screen
from phenospark.associations.triangles import PAIR
from phenospark.spark.kernels import Tables
from phenospark.tables.associations import ORDER

LITTLE_LEFT = 2  # the odds ratio that must be ruled out for a pair to be indirect
WITH_MAIN_USE_P = 0.005
STRONG = 4  # an odds ratio that is a link of its own, however small a share of the excess it is
SLICE_ROWS = 50_000


def with_verdicts(judged: Iterable[pa.Table], screen: Screen) -> Tables:
    """The JUDGED pairs in order, with their verdicts. It needs them all, since the cutoffs depend on them all."""
    tables = list(filter(len, judged))
    if not tables:
        return
    pairs = pa.concat_tables(tables)
    pairs = _rescreened(pairs, [flags(pairs["with_main_use"])], screen)
    verdicts = _verdicts(pairs, screen)
    pairs = with_columns(pairs, verdict=strings(verdicts))
    pairs = _rescreened(pairs, [verdicts == "direct", verdicts == "either"], screen)

    for name, verdict in (("role", "direct"), ("role_reason", "direct"), ("path", "indirect")):
        pairs = with_columns(pairs, **{name: pc.if_else(pc.equal(pairs["verdict"], verdict), pairs[name], None)})
    place = positions(pc.coalesce(pairs["role"], pairs["verdict"]), strings(ORDER))
    strength = pairs["adjusted_or_low"].fill_null(0).to_numpy().round(6)
    order = np.lexsort((pairs["target"].to_numpy(), pairs["source"].to_numpy(), -strength, place))
    yield from (pairs.take(order[start : start + SLICE_ROWS]) for start in range(0, len(order), SLICE_ROWS))


def _rescreened(pairs: pa.Table, groups: list[np.ndarray], screen: Screen) -> pa.Table:
    """Without the pairs of each group that fail the false discovery rate when the group is taken by itself.

    Indications and the links that they explain are many and strong. They loosen the cutoff of the whole, and the false
    findings that it lets through gather among the pairs that nothing explains, where adverse effects are looked for.
    """
    if screen.settings.cutoff != "fdr":
        return pairs
    p_values, kept = pairs["tested"].to_numpy(), np.ones(len(pairs), bool)
    for rows in groups:
        rate = screen.settings.false_discovery_rate
        kept[rows] = p_values[rows] <= statistics.benjamini_hochberg(p_values[rows], rate, *screen.requested_tests)
    return pairs.filter(kept)


def _verdicts(pairs: pa.Table, screen: Screen) -> np.ndarray:
    settings, left = screen.settings, pairs["excess_left"].to_numpy()
    odds, low, p_values = (pairs[f"adjusted_{name}"].to_numpy() for name in ("or", "or_low", "p_value"))
    is_clear = ~flags(pairs["with_main_use"]) | (p_values <= WITH_MAIN_USE_P)
    for kind in pc.unique(pairs["kind"]):
        rows = flags(pc.equal(pairs["kind"], kind))
        tests = np.array([rows.sum()]), np.ones(1)
        limit = statistics.benjamini_hochberg(p_values[rows], settings.false_discovery_rate, *tests)
        is_clear[rows] &= p_values[rows] <= limit
    is_sizeable = odds >= settings.min_odds_ratio
    # Two diseases share grades and stages that no mediator records, which leaves a little of many a link.
    are_diseases = np.all([screen.selection.is_a["disease"][pairs[end].to_numpy()] for end in PAIR], axis=0)
    is_doubtful = are_diseases & (left < settings.min_excess_left) & (odds < STRONG)

    is_mediated = pc.list_value_length(pairs["mediators"]).to_numpy() > 0
    is_little = (pairs["at_most"].to_numpy() < LITTLE_LEFT) & ~((low > 1) & (is_sizeable | (left > 0.5)))
    return np.select([is_clear & is_sizeable & ~is_doubtful, is_mediated & is_little], ["direct", "indirect"], "either")
