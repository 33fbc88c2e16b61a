"""The first paper, done the slow and obvious way."""

import math
from collections import Counter, defaultdict

import numpy as np

from phenospark.config import VectorSettings
from phenospark.phenotyping.vectors import elemental_vectors


def unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


def concept_vectors(mentions, dimensions, document="patient_id"):
    bags = defaultdict(Counter)
    for mention in mentions:
        bags[mention["patient_id"], mention[document]][mention["cui"]] += 1
    totals = Counter(mention["cui"] for mention in mentions)
    elemental = {
        cui: elemental_vectors([cui], VectorSettings(dimensions), 0).toarray()[0].astype(float) for cui in totals
    }
    weight = {
        cui: 1
        + sum(bag[cui] / total * math.log(bag[cui] / total) for bag in bags.values() if cui in bag)
        / math.log(len(bags))
        for cui, total in totals.items()
    }
    vectors = {cui: np.zeros(dimensions) for cui in totals}
    for bag in bags.values():
        vector = unit(sum((1 + math.log(count)) * weight[cui] * elemental[cui] for cui, count in bag.items()))
        for cui, count in bag.items():
            vectors[cui] += count * vector
    return {cui: unit(vector) for cui, vector in vectors.items()}


def graph(vectors, triples, seed, neighbours=6, levels=3):
    """Edges, from subject to object, with their cosines. Every predicate is taken to have a direction."""
    seen, frontier, edges = {seed}, [seed], {}
    for _ in range(levels):
        found = []
        for node in frontier:
            ranked = sorted((cui for cui in vectors if cui != node), key=lambda cui: -vectors[node] @ vectors[cui])
            for other in ranked[:neighbours]:
                edges |= {
                    pair: vectors[node] @ vectors[other] for pair in [(node, other), (other, node)] if pair in triples
                }
                if other not in seen:
                    seen.add(other)
                    found.append(other)
        frontier = found
    connected = {seed}
    for _ in seen:
        connected |= {cui for pair in edges if connected & set(pair) for cui in pair}
    return {pair: weight for pair, weight in edges.items() if pair[0] in connected}


def scores(mentions, edges, seed, steps=3):
    states = defaultdict(lambda: defaultdict(float))
    for mention in mentions:
        states[mention["patient_id"]][mention["cui"]] += 1 if mention["score"] is None else mention["score"]
    for state in states.values():
        for _ in range(steps):
            flows = [(source, target, weight * state[source]) for (source, target), weight in edges.items()]
            for source, target, amount in flows:
                state[source] -= amount
                state[target] += amount
    return {patient: state[seed] for patient, state in states.items()}
