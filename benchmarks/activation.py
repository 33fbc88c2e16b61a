"""Forward spreading against scoring by influence, on a labelled store: python -m benchmarks.activation STORE"""

import sys
import time

from phenospark.mentions.records import Corpus
from phenospark.phenotyping.scoring.labelling import by_influence, by_spreading, starting_activation
from phenospark.pipeline.runs.stored import Stored
from phenospark.readers.local_parquet import Scan
from phenospark.store import parquet
from phenospark.store.store import Store

if __name__ == "__main__":
    stored = Stored.current(Store(sys.argv[1]), "cohorts")
    files = parquet.local_files(stored.store, stored.section.tables["records"])
    corpus = Corpus(Scan(stored.records(), files), stored.codebook)
    for count in (1, 1, 4, 12):  # the first warms the JVM up
        model, seconds = stored.model.only(stored.model.names[:count].to_pylist()), []
        starts = starting_activation(corpus, model).persist()
        for scores in (by_spreading(starts, model), by_influence(corpus, model)):
            began = time.time()
            scores.write.format("noop").mode("overwrite").save()
            seconds.append(time.time() - began)
        starts.unpersist()
        print(f"{count} phenotypes: {seconds[0]:.1f} s forward, {seconds[1]:.1f} s by influence", flush=True)
