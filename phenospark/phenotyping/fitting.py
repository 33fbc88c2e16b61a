"""Fitting a model. Every method gives graphs, and spreading activation on them gives each concept's influence."""

import pyarrow as pa

from phenospark.phenotyping.activation import influences
from phenospark.phenotyping.methods import METHODS
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.seeds.lexicon import Lexicon
from phenospark.phenotyping.training import Training
from phenospark.tables.cohorts import PHENOTYPES
from phenospark.tables.graphs import GRAPH_EDGES, GRAPH_NODES

ZEROS = dict.fromkeys(["cutoff", "intercept", "length_weight", "length_low", "length_high"], 0.0)


def fit_model(training: Training, method: str, lexicon: Lexicon) -> Model:
    graphs = METHODS[method].graphs(training)
    names, steps = lexicon.names({cui for graph in graphs for cui in graph.nodes}), max(one.steps for one in graphs)
    phenotypes, nodes = [], []
    for position, graph in enumerate(graphs, 1):
        own = {"phenotype": graph.target.name, "method": method, "definition": graph.target.definition}
        status = {} if any(cui in lexicon.mentioned for cui in graph.anchors) else {"status": "no_mentions"}
        phenotypes.append(own | ZEROS | {"status": "fitted", "steps": steps, "position": position} | graph.fit | status)
        nodes += [own | node._asdict() | {"cui": cui, "name": names[cui]} for cui, node in graph.nodes.items()]
    table, edges = GRAPH_NODES.from_rows(nodes), GRAPH_EDGES.from_rows([edge for one in graphs for edge in one.edges])
    influence = pa.array(influences(training.corpus.spark, table, edges, steps))
    table = table.set_column(GRAPH_NODES.names.index("influence"), "influence", influence)
    return Model(PHENOTYPES.from_rows(phenotypes), table, edges)
