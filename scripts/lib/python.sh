# shellcheck shell=bash
# Makes the Python environments that run and lint examples/.

# use_python REQUIREMENTS...: sets PG_CLONE_PYTHON to an interpreter that has the packages of these files.
use_python() {
    local environment file options=()
    environment=$TOOLS/python-$(cat "$@" | sha256sum | cut -c1-12)
    export PG_CLONE_PYTHON=$environment/bin/python
    ensure_tools_folder
    [[ ! -e $environment/complete ]] || return 0
    say "Installing Python packages from PyPI into $environment"
    for file; do options+=(--requirement "$file"); done
    # The system's interpreter, because the servers' user has to be able to run it.
    ensure_packages python3-venv && /usr/bin/python3 -m venv --clear "$environment" &&
        "$PG_CLONE_PYTHON" -m pip install --quiet --no-deps "${options[@]}" >&2 && touch "$environment/complete"
}
