#!/bin/sh
# Creates or updates the environment of environment.yml in the folder $1. Needs no root.
set -eu
prefix=$1

tool=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -z "$tool" ]; then
    tool=.bootstrap/env/bin/micromamba
    if [ ! -x "$tool" ]; then
        echo "No micromamba, mamba or conda on PATH: fetching micromamba with py-rattler."
        python3 -m pip install --quiet --upgrade --target .bootstrap/python py-rattler
        PYTHONPATH=.bootstrap/python python3 tools/fetch_micromamba.py .bootstrap/env
    fi
fi

if [ -x "$prefix/bin/python" ]; then action=update; else action=create; fi
# The three tools agree on these variables, but not on a flag for "yes".
CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$tool" env "$action" --prefix "$prefix" --file environment.yml
