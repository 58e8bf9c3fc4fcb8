//! Named steps at which a test can stop, fail or kill a backend. Without the `fault-points` feature they do nothing.
//!
//! `SET pg_clone.fault = 'POINT:ACTION,…'`, where the action is `error`, `crash` or `hold`. `hold` creates `reached_POINT`
//! in the data directory, and waits for as long as `hold_POINT` exists there. The entries `files:refuse`, `files:short`
//! and `files:slow` make the file system misbehave; see `cowfs::fault`.
//!
//! | operation | points, in order |
//! |---|---|
//! | clone | `marked`, `caught_up` (source in use), `quiet`, `written_out`, `flushed`, `mirrored`, `placed`, `logged`, `validated`, `synced`, `checkpointed`, `published` |
//! | clone beside open writers | `marked`, `mirrored_in_use`, `placed`, `synced`, `checkpointed`, `replayed` (in the redo process), `redone`, `edits_logged`, `published` |
//! | clone of an earlier moment | those of a clone, with `replayed`, `redone` and `edits_logged` before `published`, its commit, `finished` |
//! | restore | those of a clone, with `evicted` before `published` |
//! | masking | those of a clone, `mask_emptied`, `mask_script_run`, `mask_rewritten`, `finished`; a schedule adds `rotated` |
//! | branch | those of a clone and its commit, `handed_over`, `finished`, and those of a second commit |
//! | commit | `before_commit`, `after_commit` |
//! | drop, stock records | `drop_invalid`, `drop_checkpointed`, `drop_logged` |
//! | drop, own records | `drop_logged`, `drop_exchanged` and `drop_kept` (folder kept as a spare), `drop_emptied` |
//! | the preparer | `ready_locked`, `ready_listed`, `ready_mirrored`, `ready_synced`, `ready_given_back` |
//! | a pass that copies a page from the source's file | `evicted_page_read`, between its two readings |
//! | the launcher | `launcher_round`, at the end of each |
//! | replay of a clone | `replay_started`, `replay_mirrored`, `replay_placed` |
//! | a fresh copy for a follower | `follow_surveyed`, `follow_dumped`, `follow_restored`, and for a logical one `follow_named` |
//! | a diff | `diff_started`, once both sides have their snapshots |
//! | `reclaimable_bytes` | `reclaimable_named`, before each measurement |
//! | defragmenting, sharing | `reshare_read` until a file has moved, and `reshare_moved` from then on |

#[cfg(feature = "fault-points")]
pub use armed::{define, point};

#[cfg(not(feature = "fault-points"))]
#[inline(always)]
pub fn point(_name: &str) {}

#[cfg(feature = "fault-points")]
mod armed {
    use std::ffi::CString;
    use std::time::Duration;

    use cowfs::fault::FileFault;
    use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

    use crate::pg::base::clock;
    use crate::pg::base::error::{Code, Error};

    static FAULTS: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);

    pub fn define() {
        GucRegistry::define_string_guc(
            c"pg_clone.fault",
            c"For tests.",
            c"",
            &FAULTS,
            GucContext::Userset,
            GucFlags::default(),
        );
    }

    pub fn point(name: &str) {
        let faults = FAULTS.get().and_then(|text| text.into_string().ok()).unwrap_or_default();
        let action_at = |point| faults.split(',').find_map(|fault| fault.trim().strip_prefix(point)?.strip_prefix(':'));
        cowfs::fault::arm(action_at("files").map(|action| match action {
            "refuse" => FileFault::Refuse,
            "short" => FileFault::Short,
            _ => FileFault::Slow,
        }));
        match action_at(name) {
            Some("crash") => std::process::abort(),
            Some("hold") => {
                std::fs::write(format!("reached_{name}"), "").expect("the data directory is writable");
                while std::path::Path::new(&format!("hold_{name}")).exists() {
                    clock::nap(Duration::from_millis(2));
                }
            }
            Some(_) => Error::new(Code::ERRCODE_INTERNAL_ERROR, format!("fault injected at {name}")).raise(),
            None => {}
        }
    }
}
