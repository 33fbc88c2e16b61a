# "Graph-based signal integration for high-throughput phenotyping", as published.
method: paper
phenotypes:
  - name: breast_cancer
    seeds: [C0006142]
min_support: 1                # any relation in UMLS or the literature validates an edge
vectors:
  dimensions: 1000
  nonzeros: 10                # Semantic Vectors' default; the paper does not say
  document: patient
paper:
  neighbours: 6
  levels: 3
  steps: 3
  threshold: 0                # ours; the paper does not say
