# shellcheck shell=bash
# Builds sql_exporter, which no distribution packages, for the monitoring tests.

# Release 0.24.8. Its tags lack the "v" that Go wants, so it is named by its commit.
SQL_EXPORTER=github.com/burningalchemist/sql_exporter@v0.0.0-20260928100718-e19ac2aef3d7

# Sets PG_CLONE_SQL_EXPORTER. If the build fails, only the test that needs the program does.
use_sql_exporter() {
    export PG_CLONE_SQL_EXPORTER=$TOOLS/sql_exporter-${SQL_EXPORTER##*-}
    ensure_tools_folder
    [[ ! -x $PG_CLONE_SQL_EXPORTER ]] || return 0
    say "Building sql_exporter from the Go module proxy into $PG_CLONE_SQL_EXPORTER"
    local source
    source=$(mktemp -d "$TEMP/pg_clone-go.XXXXXX")
    at_exit rm -rf "$source"
    { have go || ensure_packages golang-go; } && (cd "$source" && build_sql_exporter) >&2 && return
    say "sql_exporter could not be built, so one test will fail. It needs Go 1.21 or later."
}

# Leaves out the drivers of other databases and the clients of cloud secret stores, which are most of the build.
build_sql_exporter() {
    go mod download "$SQL_EXPORTER" &&
        cp -r --no-preserve=mode "$(go env GOMODCACHE)/$SQL_EXPORTER/." . &&
        rm config/secret_{aws,gcp,k8s,vault}.go &&
        sed -i -E '/^\t"(awssecretsmanager|gcpsecretmanager|hashivault|k8ssecret)":/d' config/secret_resolver.go &&
        sed -i '/^\t_ "/{/lib\/pq/!d}' drivers.go &&
        go build -buildvcs=false -o "$PG_CLONE_SQL_EXPORTER" ./cmd/sql_exporter
}
