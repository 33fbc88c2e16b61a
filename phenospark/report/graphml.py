"""The fitted graphs as GraphML, for Gephi, Cytoscape or NetworkX."""

import re
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

ATTRIBUTES = {
    "node": {"phenotype": "string", "cui": "string", "name": "string", "role": "string"}
    | dict.fromkeys(["influence", "noted_weight", "coded_weight"], "double"),
    "edge": {"relation": "string", "cosine": "double", "weight": "double"},
}


def graphml(graph_nodes: pa.Table, graph_edges: pa.Table) -> bytes:
    root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    for owner, attributes in ATTRIBUTES.items():
        for name, kind in attributes.items():
            ElementTree.SubElement(root, "key", {"id": name, "for": owner, "attr.name": name, "attr.type": kind})
    graph = ElementTree.SubElement(root, "graph", edgedefault="directed")

    def add(owner: str, row: dict[str, Any], **identity: str) -> None:
        element = ElementTree.SubElement(graph, owner, identity)
        for name in ATTRIBUTES[owner]:
            if row[name] is not None:
                ElementTree.SubElement(element, "data", key=name).text = re.sub(r"[\x00-\x1f]", " ", str(row[name]))

    ids = {}
    for number, node in enumerate(graph_nodes.to_pylist()):
        ids[node["phenotype"], node["cui"]] = f"n{number}"
        add("node", node, id=f"n{number}")
    for edge in graph_edges.to_pylist():
        if edge["kept"]:
            add("edge", edge, source=ids[edge["phenotype"], edge["src"]], target=ids[edge["phenotype"], edge["dst"]])
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
