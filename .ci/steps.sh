# shellcheck shell=bash
# The steps of .ci/run. Each runs in a shell of its own.

# shellcheck source=scripts/lib/previous-release.sh
source "$REPO/scripts/lib/previous-release.sh"
# shellcheck source=scripts/lib/python.sh
source "$REPO/scripts/lib/python.sh"
# shellcheck source=scripts/lib/sql-exporter.sh
source "$REPO/scripts/lib/sql-exporter.sh"

# What every step needs before any can start.
install_basics() {
    have cargo || die "cargo was not found; install Rust with rustup"
    ensure_packages gcc libc6-dev postgresql-common python3
    have go || ensure_packages golang-go
    local tool
    for tool in fmt:rustfmt clippy:clippy; do
        cargo "${tool%:*}" --version >/dev/null 2>&1 || rustup component add "${tool#*:}"
    done
}

# All at once, since apt cannot run twice at a time, and the later steps run side by side.
install_packages() {
    local for_tests debian
    read_list for_tests tests/packages.txt
    debian=$(debian_major)
    ensure_packages "${BUILD_PACKAGES[@]}" "${for_tests[@]}" cppcheck dpkg-dev git lintian make pgxnclient python3-venv shellcheck \
        "postgresql-$debian"{,-postgis-3} "postgresql-server-dev-$debian"
}

# fetch_tools MAJOR...
fetch_tools() {
    local major
    use_sql_exporter
    for major; do
        [[ $major == "$(debian_major)" ]] || use_major "$major"
    done
}

lint_crates() {
    cargo fmt --all --check
    .ci/imports
    cargo clippy --locked --workspace --exclude pg_clone --all-targets -- -D warnings
    cargo fmt --manifest-path fuzz/Cargo.toml --check
    # Nothing is linked, so naming any library saves compiling libFuzzer.
    CUSTOM_LIBFUZZER_PATH=/nonexistent/libFuzzer.a \
        cargo clippy --locked --manifest-path fuzz/Cargo.toml --all-targets -- -D warnings
}

# Nothing is linked or run. All code that differs between systems is in this crate.
# conda-forge has no standard library for these targets, so cargo checks that too, from its source.
lint_other_systems() {
    local version source
    read -r _ version _ < <(rustc --version)
    source=$TOOLS/rust-src-$version
    ensure_tools_folder
    [[ -d $source ]] || micromamba create --quiet --yes --prefix "$source" --override-channels --channel conda-forge \
        --no-deps "rust-src=$version"
    RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$source/lib/rustlib/src/rust/library \
        cargo clippy -Zbuild-std=std --locked --package cowfs --target-dir target/other-systems \
        --target aarch64-apple-darwin --target x86_64-unknown-freebsd -- -D warnings
}

lint_other_languages() {
    grep -rlE '^(#!(/bin/|/usr/bin/env )(ba)?sh|# shellcheck shell=)' --exclude-dir={target,.git} --exclude='*.md' . | xargs shellcheck -x
    cppcheck --quiet --error-exitcode=1 --enable=warning,portability,performance -DPG_MODULE_MAGIC= tests
    use_python examples/requirements.txt examples/requirements-lint.txt
    "$PG_CLONE_PYTHON" -m ruff check --no-cache examples
    "$PG_CLONE_PYTHON" -m ruff check --no-cache --config examples/pyproject.toml --ignore ANN .ci/imports
    "$PG_CLONE_PYTHON" -m ruff format --no-cache --config examples/pyproject.toml --check examples .ci/imports
    "$PG_CLONE_PYTHON" -m mypy --config-file examples/pyproject.toml --cache-dir target/mypy \
        examples/pytest examples/django examples/branches
}

lint_the_rest() {
    lint_other_languages
    lint_other_systems
}

# The extension itself is built just before its tests, since each major's build takes the place of the last one.
prepare_for() {
    use_major "$1"
    extension_cargo clippy --locked --all-targets --features fault-points -- -D warnings
    stage_previous_release
}

# What fault points leave out is the same on every major.
lint_without_fault_points() {
    use_major "$1"
    extension_cargo clippy --locked --all-targets -- -D warnings
}

# It has a folder of its own in target/, so it waits for no other build.
build_optimised() {
    use_major "$1"
    extension_cargo build --locked --release --features fault-points
}

# Listing the tests finds a stale filter before any test has run.
build_tests() {
    local per_major under_valgrind
    read_list per_major .ci/per-major.txt
    read_list under_valgrind .ci/valgrind.txt
    "$REPO/scripts/test" --pg "$1" --release "${per_major[@]}" "${under_valgrind[@]}" --list >/dev/null
}

# These share one build, for the distribution's major.
install_and_demonstrate() {
    tests/install/run
    scripts/demo --pg "$(debian_major)" --scale 2
    scripts/demo --team --pg "$(debian_major)" --scale 2
}

# test_on MAJOR [ARGUMENT...]: scripts/test, with pg_upgrade from the oldest major to the newest.
test_on() {
    local upgrade=()
    [[ $1 != "${SUPPORTED_MAJORS[-1]}" ]] || upgrade=(--upgrade-from "${SUPPORTED_MAJORS[0]}")
    # The tests often wait for disks and servers.
    local threads=${RUST_TEST_THREADS:-$((2 * $(nproc)))}
    RUST_TEST_THREADS=$threads "$REPO/scripts/test" --pg "$1" "${upgrade[@]}" "${@:2}" | tee -a "$TEST_OUTPUT"
}

# test_listed LIST MAJOR
test_listed() {
    local filters
    read_list filters "$1"
    test_on "$2" "${filters[@]}"
}

test_crash_matrix() { PG_CLONE_CRASH_MATRIX=full test_on "$1" recovery::; }

test_scheduled_rounds() { PG_CLONE_SCHEDULED_ROUNDS=100 test_on "$1" schedule::endurance::; }

test_diffs_at_length() { PG_CLONE_DIFF_ROUNDS=30 test_on "$1" --release diff::model:: diff::schema::; }

test_moments_at_length() { PG_CLONE_HISTORY_ROUNDS=13 test_on "$1" --release history::oracle::; }

test_in_guest() { PG_CLONE_LIVE_CLONES=6 scripts/test --pg "$1" --guest; }

test_under_valgrind() { PG_CLONE_VALGRIND=1 RUST_TEST_THREADS=$(nproc) test_listed .ci/valgrind.txt "$1"; }
