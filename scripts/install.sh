#!/bin/sh
# Usage: install.sh VENV [EXTRA]. Installs this checkout, with its dependencies as pinned.
set -eu
venv=$1
extra=${2:-}
root=$(cd "$(dirname "$0")/.." && pwd)

is_supported() {
    "$1" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' 2>/dev/null
}

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        set -- "$PYTHON"
    else
        set -- python3 python3.14 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.14*/bin/python
    fi
    for candidate in "$@"; do
        if is_supported "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    if [ -z "${PYTHON:-}" ] && command -v uv >/dev/null; then
        uv python find --system 3.14 2>/dev/null && return
        uv python install --no-bin 3.14 >&2 && uv python find --system 3.14 && return
    fi
    echo "urlb-jax needs Python 3.14 (dm-tree has no wheel for 3.15), and found" \
        "none${PYTHON:+ at $PYTHON}. Install uv (pipx install uv) and run make again, which then" \
        "downloads one. Or give the path of one: make PYTHON=/path/to/python3.14 ..." >&2
    exit 2
}

if ! is_supported "$venv/bin/python" || [ ! -x "$venv/bin/pip" ]; then
    python=$(find_python)
    if [ "$venv" -ef "$root/.venv" ]; then
        "$python" -m venv --clear "$venv"
    elif [ -e "$venv/bin/python" ] && ! is_supported "$venv/bin/python"; then
        echo "$venv has another Python than 3.14. Remove it, or choose another VENV." >&2
        exit 2
    else
        "$python" -m venv "$venv"
    fi
fi
echo "Installing ${extra:-urlb-jax} into $venv with $("$venv/bin/python" --version). This happens once."
install() {
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts \
        --constraint "$root/requirements.txt" "$@"
}
if [ "$extra" = gym ] || [ "$extra" = dev ]; then
    # Box2D has no wheel for 3.14, and an isolated build cannot run the swig that it needs.
    install swig setuptools
    PATH="$(cd "$venv/bin" && pwd):$PATH" install --no-build-isolation box2d-py
fi
install --editable "$root${extra:+[$extra]}"
install --no-deps "$("$venv/bin/python" -P -c 'import urlb.tasks.installation as i; print(i.REQUIREMENT)')"
