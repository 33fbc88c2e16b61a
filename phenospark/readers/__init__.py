"""From whatever the user has, to raw rows.

The modules here are Spark's side: `inputs` lists what there is, and the routes bring its bytes or rows to a kernel.
The packages need no Spark to read a file or a value:

    files/      one file's bytes, as tables or records
    cells/      what a value means: ids, dates, context and results
    mentions/   the NLP formats, and OMOP's clinical tables
    knowledge/  UMLS, SemMedDB, OMOP's vocabulary and OBO
    lists/      the small files that people type: seeds, gold labels, verdicts and opt-outs
"""
