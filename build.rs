//! Generates `pg::base::sys`: what we need from the headers that pgrx leaves out.

use std::env;
use std::path::Path;

use pgrx_pg_config::Pgrx;

/// Each header, and the names that we take from it. Any other type that those mention must be one that pgrx has.
const BINDINGS: &[(&str, &str)] = &[
    ("access/heapam_xlog.h", "XLOG_HEAP_OPMASK XLOG_HEAP_INPLACE XLOG_HEAP2_(VISIBLE|PRUNE(_ON_ACCESS)?)"),
    ("access/htup_details.h", "HeapTupleGetUpdateXid"),
    ("access/timeline.h", "readTimeLineHistory TimeLineHistoryEntry"),
    ("access/twophase.h", "max_prepared_xacts"),
    ("access/xlog.h", "XLOGShmemSize"),
    ("access/xlog_internal.h", "XLog(Long)?PageHeaderData"),
    ("catalog/partition.h", "get_partition_ancestors"),
    ("catalog/pg_subscription.h", "CountDBSubscriptions"),
    ("catalog/storage_xlog.h", "XLOG_SMGR_(CREATE|TRUNCATE) SMGR_TRUNCATE_(ALL|HEAP|VM) xl_smgr_(create|truncate)"),
    ("commands/cluster.h", "make_new_heap finish_heap_swap"),
    ("commands/dbcommands_xlog.h", "XLOG_DBASE_.* xl_dbase_(create_file_copy|drop)_rec"),
    ("common/archive.h", "BuildRestoreCommand"),
    ("executor/executor.h", "standard_ExecutorStart"),
    ("lib/dshash.h", "dshash_seq_.* dshash_table(_item)?"),
    ("libpq/auth.h", "ClientAuthentication_hook(_type)? Port SockAddr CAC_state ProtocolVersion UserAuth HbaLine"),
    ("libpq/pqmq.h", "pq_redirect_to_shm_mq pq_parse_errornotice"),
    ("postmaster/autovacuum.h", "autovacuum_freeze_max_age"),
    ("postmaster/bgwriter.h", "RequestCheckpoint"),
    ("postmaster/interrupt.h", "SignalHandlerForConfigReload"),
    ("postmaster/startup.h", "IsPromoteSignaled (Handle|Process)StartupProcInterrupts"),
    ("storage/md.h", "ForgetDatabaseSyncRequests DropRelationFiles"),
    ("storage/pg_shmem.h", "UsedShmemSegID"),
    ("storage/reinit.h", "ResetUnloggedRelations UNLOGGED_RELATION_.*"),
    ("tcop/tcopprot.h", "die"),
    ("tcop/utility.h", "standard_ProcessUtility"),
    (
        "utils/pgstat_internal.h",
        "pgStatLocal pgstat_(get_entry_ref|drop_entry|create_transactional) PgStatShared_(Common|HashEntry|Relation) \
         PgStat_(EntryRef|HashKey|LocalState|ShmemControl|Snapshot)",
    ),
    ("utils/partcache.h", "RelationGetPartitionQual"),
    ("utils/relmapper.h", "xl_relmap_update XLOG_RELMAP_UPDATE"),
    ("utils/timeout.h", "TimeoutId timeout_handler_proc RegisterTimeout (en|dis)able_timeout(_after|_every)?"),
];

/// Signal handlers, and what hooks pass others' statements on to.
const UNGUARDED: [&str; 4] =
    ["die", "SignalHandlerForConfigReload", "standard_ExecutorStart", "standard_ProcessUtility"];

/// The server's development package need not bring the headers of OpenSSL and Kerberos. They matter only to the last
/// fields of `Port`, and pg_clone uses none of those.
const PRELUDE: &str = "#include \"postgres.h\"\n#undef USE_OPENSSL\n#undef ENABLE_GSS\n";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // See src/pg/base/guard.rs.
    if env::var("CARGO_CFG_TARGET_OS")? != "macos" {
        println!("cargo::rustc-link-arg=-Wl,--wrap=CopyErrorData,--wrap=errfinish");
    }

    println!("cargo::rerun-if-env-changed=PGRX_PG_CONFIG_PATH");
    let major = env::vars().find_map(|(name, _)| Some(name.strip_prefix("CARGO_FEATURE_PG")?.to_owned()));
    let server = Pgrx::from_config()?.get(&format!("pg{}", major.ok_or("choose a feature such as pg18")?))?;
    let includes: String = BINDINGS.iter().map(|(header, _)| format!("#include \"{header}\"\n")).collect();
    let names = BINDINGS.iter().flat_map(|(_, names)| names.split(' '));
    let bindings = names
        .fold(bindgen::builder(), bindgen::Builder::allowlist_item)
        .allowlist_recursively(false)
        .opaque_type("HbaLine|PgStat_ShmemControl|PgStat_Snapshot")
        .header_contents("sys.h", &[PRELUDE, &includes].concat())
        .clang_arg(format!("-I{}", server.includedir_server()?.display()))
        .clang_args(server.cppflags()?.to_string_lossy().split_whitespace())
        .default_enum_style(bindgen::EnumVariation::ModuleConsts)
        .formatter(bindgen::Formatter::None)
        .wrap_unsafe_ops(true)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
        .generate()?;

    // As in pgrx's own bindings, `#[pg_guard]` makes a function's error unwind our frames instead of jumping over them.
    let function = "unsafe extern \"C-unwind\" { pub fn";
    let guarded = format!("#[pgrx::pg_guard] {function}");
    let code = bindings.to_string().replace("extern \"C\"", "extern \"C-unwind\"").replace(function, &guarded);
    assert!(code.contains(&guarded), "bindgen has spelled its functions in another way");
    let unguard = |code: String, name| code.replace(&format!("{guarded} {name} "), &format!("{function} {name} "));
    Ok(std::fs::write(Path::new(&env::var("OUT_DIR")?).join("sys.rs"), UNGUARDED.into_iter().fold(code, unguard))?)
}
