#!/usr/bin/env bash
# Cross-compile the CPU kernels for 64-bit Arm and run under qemu the tests that hold them to their twins in plain
# torch. Arguments go to pytest.
#
# Needs `make setup`, micromamba, and Debian's g++-aarch64-linux-gnu and qemu-user. It keeps 1 GB in build/neon.
set -euo pipefail
cd "$(dirname "$0")/.."
bin=$PWD/.venv/bin
neon=$PWD/build/neon
packages=$neon/environment/lib/python3.11/site-packages

if [ ! -x "$neon/python" ]; then
    micromamba create --quiet --yes --prefix "$neon/environment" --platform linux-aarch64 -c conda-forge python=3.11
    install=("$bin/python" -m pip install --quiet --upgrade --target "$packages" --python-version 3.11 --only-binary :all:
             --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64)
    # The oldest torch that nerfcli takes, and a small one on Arm. Left to itself, pip would add x86's CUDA libraries.
    "${install[@]}" --no-deps torch==2.10.0
    "${install[@]}" filelock fsspec jinja2 networkx numpy pytest sympy typing-extensions
    # On an older core, such as the A72, importing that torch hits an illegal instruction.
    printf '#!/bin/sh\nexec qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu "%s" "$@"\n' \
        "$neon/environment/bin/python" > "$neon/python"
    chmod +x "$neon/python"
fi

"$bin/cmake" -S . -B "$neon/cmake" -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DPython_EXECUTABLE="$neon/python" \
    -DPython_INCLUDE_DIR="$neon/environment/include/python3.11" -Dnanobind_DIR="$("$bin/python" -m nanobind --cmake_dir)"
"$bin/cmake" --build "$neon/cmake"

rm -rf "$neon/checkout" && mkdir "$neon/checkout"
cp -R nerfcli configs csrc tests pyproject.toml "$neon/checkout"
"$bin/cmake" --install "$neon/cmake" --prefix "$neon/checkout"

cd "$neon/checkout"
"$neon/python" -m pytest --noconftest -q -k baseline tests/ops/test_conformance.py tests/ops/test_fused.py "$@"
