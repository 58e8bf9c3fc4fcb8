# shellcheck shell=bash
# Stages the release that the update test starts from.

# Call it after stage_postgres, whose STAGE and STAGED_BINDIR it keeps. Sets PG_CLONE_PREVIOUS_BINDIR.
stage_previous_release() {
    local current=$STAGE commit STAGE STAGED_BINDIR
    commit=$(sed '/^#/d' "$REPO/tests/release/previous")
    copy_postgres
    export PG_CLONE_PREVIOUS_BINDIR=$STAGED_BINDIR
    if [[ -n $commit ]]; then install_commit "$commit"; else install_rehearsal "$current"; fi
}

# The checkout is kept, with its own target folder, so that it is compiled only once.
install_commit() {
    local checkout=${CARGO_TARGET_DIR:-$REPO/target}/releases/$1
    git -C "$REPO" cat-file -e "$1^{commit}" || die "the previous release, $1, is not in this repository; fetch it"
    mkdir -p "$checkout"
    git -C "$REPO" archive "$1" | tar -x -C "$checkout"
    CARGO_TARGET_DIR=$checkout/target "$checkout/scripts/install" --pg-config "$PG_CONFIG" --destdir "$STAGE" --debug
}

# install_rehearsal CURRENT-STAGE: today's library as version 0.0.0, and a script that updates from it.
install_rehearsal() {
    say "There is no release yet, so the update test starts from this build, under an older version number"
    local library extensions version
    library=$("$PG_CONFIG" --pkglibdir)/pg_clone.so extensions=$("$PG_CONFIG" --sharedir)/extension
    version=$(extension_version)
    cp "$1$library" "$STAGE$library"
    sed "s/^default_version = .*/default_version = '0.0.0'/" "$REPO/pg_clone.control" >"$STAGE$extensions/pg_clone.control"
    cat "$1$extensions/pg_clone--$version.sql" "$REPO/tests/release/rehearsal-old.sql" >"$STAGE$extensions/pg_clone--0.0.0.sql"
    cp "$REPO/tests/release/rehearsal-update.sql" "$1$extensions/pg_clone--0.0.0--$version.sql"
}
