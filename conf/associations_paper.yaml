# "Characterizing environmental and phenotypic associations using information theory and electronic health
# records", as published.
associations:
  method: paper
  pairs: ["drug:symptom", "disease:symptom"]
  types:
    disease: [T047, T048, T191]
    symptom: [T184]           # ours, as are the drugs'; the paper lists only the diseases'
    drug: [T121, T195, T200]
  drop_past: true
  drug_sections: [hospital course, medications]
  not_symptom_sections: [chief complaint, history of present illness]
  cutoff: volume              # our reading of the cutoff that it cites: see docs/methods.md
  confidence: 0.95
  bootstrap_draws: 1000       # ours
  min_count: 5                # ours
