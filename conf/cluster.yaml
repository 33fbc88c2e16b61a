# ./submit.sh --master yarn --executor-cores 4 --executor-memory 4g \
#     --conf spark.executor.memoryOverhead=8g label --config conf/cluster.yaml
# The master, memory and executors belong to spark-submit, and never to this file.
store: hdfs:///warehouse/phenospark
mentions: ["table:nlp.mentions"]
knowledge: [hdfs:///reference/umls/META, hdfs:///reference/semmeddb/PREDICATION.csv.gz]
min_support: 3
input:
  columns: {patient_id: mrn, cui: concept_code, negated: is_negated}
phenotypes:
  - {name: breast_cancer, seeds: [C0006142]}
