"""The flags of the jobs that find cohorts."""

from phenospark.cli.parser import Job


def add_jobs(job: Job) -> None:
    job("demo", "find cohorts and links in a synthetic hospital, play a round of review, and write a report")
    job("ingest", "read NLP output into the mentions table, and say what it holds").reads_mentions()
    job("label", "find who ever had each disease, from one seed concept").labels()

    one = job("concepts", "find a concept, preview it as a seed, and print its config")
    one.add_argument("text", metavar="TEXT", help="a name, abbreviation, code or id, or a phenotype in the config")
    one.reads_mentions()
