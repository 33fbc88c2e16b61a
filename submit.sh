#!/bin/sh
# usage: ./submit.sh [spark-submit options] JOB [job options]
# Passes the options to spark-submit, with the package, the config and the GraphFrames jars.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
python=python3
[ -x "$here/.venv/bin/python" ] && python="$here/.venv/bin/python"
[ -d "$here/jars" ] && export PHENOSPARK_JARS="${PHENOSPARK_JARS:-$here/jars}"
exec "${PHENOSPARK_PYTHON:-$python}" -P -c \
    'import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module("phenospark.submit", run_name="__main__")' \
    "$here" "$here/jobs" "$@"
