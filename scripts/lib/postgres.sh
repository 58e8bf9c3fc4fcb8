# shellcheck shell=bash
# Finds or installs a PostgreSQL to build against. Each function that chooses one sets PG_CONFIG.

SUPPORTED_MAJORS=(15 16 17 18)

pg_major() { "$PG_CONFIG" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'; }

extension_version() { sed -n "s/^default_version = '\(.*\)'/\1/p" "$REPO/pg_clone.control"; }

is_debian_postgres() { [[ $PG_CONFIG == /usr/lib/postgresql/* ]]; }

is_supported() { [[ " ${SUPPORTED_MAJORS[*]} " == *" $1 "* ]]; }

# Checks PG_CONFIG, and spells it one way: pgrx regenerates its bindings whenever the spelling changes.
resolve_pg_config() {
    have "$PG_CONFIG" || die "$PG_CONFIG was not found; name your server's pg_config with --pg-config"
    local real
    real=$("$PG_CONFIG" --bindir)/pg_config
    if [[ -x $real ]]; then PG_CONFIG=$real; fi
    is_supported "$(pg_major)" || die "$PG_CONFIG is $("$PG_CONFIG" --version); pg_clone needs one of ${SUPPORTED_MAJORS[*]}"
}

use_debian_postgres() {
    ensure_packages "postgresql-$1" "postgresql-server-dev-$1" || die "PostgreSQL $1 and its headers are needed"
    PG_CONFIG=/usr/lib/postgresql/$1/bin/pg_config
}

use_conda_postgres() {
    local prefix=$TOOLS/pg$1
    PG_CONFIG=$prefix/bin/pg_config
    [[ -x $PG_CONFIG && -e $prefix/share/extension/vector.control ]] && return
    have micromamba || die "PostgreSQL $1 comes from conda-forge, which needs micromamba; or pass --pg-config"
    say "Installing PostgreSQL $1 and pgvector from conda-forge into $prefix"
    ensure_tools_folder
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        "postgresql=$1" pgvector >&2
    # These builds were configured against a C library that still had this header.
    echo '#include <locale.h>' >"$prefix/include/xlocale.h"
}

# Programs in this folder get run, so it must not be one that another user prepared.
ensure_tools_folder() {
    mkdir -p "$TOOLS"
    [[ -O $TOOLS || $(stat -c %u "$TOOLS") == 0 ]] || die "$TOOLS belongs to another user; set PG_CLONE_TOOLS"
}

# The major that this distribution packages, if any.
debian_major() {
    apt-cache depends postgresql 2>/dev/null | sed -nE 's/.*Depends: postgresql-([0-9]+)$/\1/p' || true
}

# use_major N: the distribution's build of that major if it has one, or else conda-forge's.
use_major() {
    is_supported "$1" || die "PostgreSQL $1 is not one of ${SUPPORTED_MAJORS[*]}"
    if [[ -x /usr/lib/postgresql/$1/bin/postgres ]] || { [[ ! -d $TOOLS/pg$1 ]] && [[ $(debian_major) == "$1" ]]; }; then
        use_debian_postgres "$1"
    else
        [[ ! -d $TOOLS ]] || ensure_tools_folder
        use_conda_postgres "$1"
    fi
}

# Keeps the caller's PG_CONFIG; without one takes the server on PATH, or the distribution's.
choose_postgres() {
    if [[ -z ${PG_CONFIG:-} ]]; then
        if have pg_config && [[ -x $(pg_config --bindir)/postgres ]]; then
            PG_CONFIG=pg_config
        else
            # This installs no server, and refreshes the package lists that name the distribution's major.
            ensure_packages postgresql-common || die "no PostgreSQL was found; name one with --pg-config"
            local major
            major=$(debian_major)
            if is_supported "$major"; then use_major "$major"; else use_major "${SUPPORTED_MAJORS[-1]}"; fi
        fi
    fi
    resolve_pg_config
    if is_debian_postgres; then use_debian_postgres "$(pg_major)"; fi
    [[ -x $("$PG_CONFIG" --bindir)/postgres ]] || die "$PG_CONFIG has no server beside it"
}

# extension_cargo SUBCOMMAND [ARGUMENT...]: runs cargo on the extension, for PG_CONFIG's server.
extension_cargo() {
    PGRX_PG_CONFIG_PATH=$PG_CONFIG cargo "$1" --manifest-path "$REPO/Cargo.toml" --package pg_clone \
        --no-default-features --features "pg$(pg_major)" "${@:2}"
}

# forget_own_crates PROFILE-FOLDER: for a target folder that two checkouts share. Cargo compares only times, so it would
# take one's build of our crates for the other's.
forget_own_crates() { rm -rf "$1"/.fingerprint/{pg_clone,cowfs,clone_format,diffing,checked}-*; }
