# Shared by the scripts here. Builds and Python tools live outside the checkout, so a second run reuses them.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache="${XDG_CACHE_HOME:-$HOME/.cache}/headwater"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$cache/target}"

use_python_tools() {
    if ! cmp -s requirements-dev.txt "$cache/venv/installed.txt"; then
        python3 -m venv "$cache/venv"
        "$cache/venv/bin/pip" install --quiet --disable-pip-version-check -r requirements-dev.txt
        cp requirements-dev.txt "$cache/venv/installed.txt"
    fi
    export PATH="$cache/venv/bin:$PATH"
}

# QuickETL and the schedulers that tests and benchmarks compare with. They need Python 3.12.
use_peer_tools() {
    export HEADWATER_PEER_PYTHON="$cache/peers/bin/python"
    cmp -s requirements-peers.txt "$cache/peers/installed.txt" && return
    local python
    for python in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.12*/bin/python 3.12; do [ -x "$python" ] && break; done
    uv venv --quiet --clear --python "$python" "$cache/peers"
    uv pip install --quiet --system-certs --python "$HEADWATER_PEER_PYTHON" -r requirements-peers.txt
    cp requirements-peers.txt "$cache/peers/installed.txt"
}

# Installs those of some Debian packages that are missing.
need_packages() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet "$@"
}

# MinIO from conda-forge, and Microsoft's emulator of Azure Storage from npm.
use_object_stores() {
    export PATH="$PATH:$cache/servers/bin:$cache/azurite/node_modules/.bin"
    if ! command -v minio >/dev/null; then
        command -v micromamba >/dev/null || { echo "Install micromamba, or put minio on the PATH." >&2 && return 1; }
        micromamba create --yes --quiet --prefix "$cache/servers" --channel conda-forge minio-server=2025.01.20.14.49.07
    fi
    command -v npm >/dev/null || need_packages nodejs npm
    command -v azurite-blob >/dev/null || npm install --silent --prefix "$cache/azurite" azurite@3.35.0
}
