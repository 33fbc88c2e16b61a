from phenospark.cli import run

run()
