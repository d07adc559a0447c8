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

# Installs those of some Debian packages that are missing.
need_packages() {
    dpkg --status "$@" >/dev/null 2>&1 && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet "$@"
}
