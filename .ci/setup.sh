# What the scripts beside this one share. They source it.
set -euo pipefail
cd "$(dirname "$0")/.."
project=$PWD
# The tests start many interpreters, each of which would compile its imports again.
unset PYTHONDONTWRITEBYTECODE
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

step() { printf '\n== %s\n' "$*"; }

# The first interpreter, on the PATH or under pyenv, that is one of the given versions.
find_python() {
    for version in "$@"; do
        for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
            "$python" -c 'import sys; print(sys.executable)' 2>/dev/null && return
        done
    done
    echo "no Python $* found" >&2
    return 1
}
oldest_python=$(find_python 3.11)
newest_python=$(find_python 3.14 3.13 3.12)

# uv is quick, and can resolve to the lowest versions that pyproject.toml allows.
"$oldest_python" -m venv "$scratch/uv"
"$scratch/uv/bin/pip" install --quiet uv
uv=$scratch/uv/bin/uv

# environment NAME PYTHON REQUIREMENT...
environment() {
    local name=$1 python=$2
    shift 2
    "$uv" venv --quiet --python "$python" "$scratch/$name"
    "$uv" pip install --quiet --python "$scratch/$name" "$@"
}
