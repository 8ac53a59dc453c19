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
# Left to itself, the solver may choose CPU builds on a machine that has a GPU.
file=environment.yml
if [ "${ADEFS_CUDA:-1}" != 0 ] && nvidia-smi -L >/dev/null 2>&1; then
    echo "Found an NVIDIA driver: asking for the CUDA builds. ADEFS_CUDA=0 asks for none."
    mkdir -p .bootstrap
    file=.bootstrap/environment-cuda.yml
    sed -E 's/^(  - (detectron2|pytorch|torchvision)=[0-9.]+)$/\1.*=cuda*/' environment.yml >"$file"
fi

# The three tools agree on these variables, but not on a flag for "yes".
CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$tool" env "$action" --prefix "$prefix" --file "$file"
