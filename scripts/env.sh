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

# Installs requirements-NAME.txt in an environment of its own, with Python 3.12.
need_environment() {
    cmp -s "requirements-$1.txt" "$cache/$1/installed.txt" && return
    local python
    for python in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.12*/bin/python 3.12; do [ -x "$python" ] && break; done
    uv venv --quiet --clear --python "$python" "$cache/$1"
    uv pip install --quiet --system-certs --python "$cache/$1/bin/python" -r "requirements-$1.txt"
    cp "requirements-$1.txt" "$cache/$1/installed.txt"
}

# QuickETL, the schedulers and the Singer tap that tests and benchmarks run.
use_peer_tools() {
    need_environment peers
    need_environment taps
    export HEADWATER_PEER_PYTHON="$cache/peers/bin/python" HEADWATER_TEST_TAP="$cache/taps/bin/tap-postgres"
}

# Installs those of some Debian packages that are missing.
need_packages() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet "$@"
}

# MinIO, Redis, OpenSSH and DuckDB's library from conda-forge, which starts no system service, and Microsoft's emulator of Azure Storage.
use_servers() {
    export PATH="$cache/servers/bin:$PATH:$cache/azurite/node_modules/.bin"
    export HEADWATER_TEST_DUCKDB="$cache/servers/lib/libduckdb.so"
    local packages="minio-server=2025.01.20.14.49.07 redis-server=8.8.0 openssh=10.5p1 libduckdb=1.5.1"
    if [ "$(cat "$cache/servers/installed.txt" 2>/dev/null)" != "$packages" ]; then
        command -v micromamba >/dev/null || { echo "Install micromamba." >&2 && return 1; }
        rm -rf "$cache/servers"
        # shellcheck disable=SC2086
        micromamba create --yes --quiet --prefix "$cache/servers" --channel conda-forge $packages
        echo "$packages" >"$cache/servers/installed.txt"
    fi
    command -v npm >/dev/null || need_packages nodejs npm
    command -v azurite-blob >/dev/null || npm install --silent --prefix "$cache/azurite" azurite@3.35.0
}

# The console's linter and type checker. Building needs neither.
use_console_tools() {
    export PATH="$cache/console/node_modules/.bin:$PATH"
    local packages="@biomejs/biome@2.6.12 typescript@7.1.2"
    [ "$(cat "$cache/console/installed.txt" 2>/dev/null)" = "$packages" ] && return
    command -v npm >/dev/null || need_packages nodejs npm
    # shellcheck disable=SC2086
    npm install --silent --prefix "$cache/console" $packages
    echo "$packages" >"$cache/console/installed.txt"
}
