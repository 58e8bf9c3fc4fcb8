use std::io;
use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("could not {action} {path:?}: {cause}")]
pub struct Error {
    /// Completes "could not …", before the path.
    pub action: &'static str,
    pub path: PathBuf,
    #[source]
    pub cause: io::Error,
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }
}

/// Says what was being done to which path when a system call failed.
pub trait Context<T>: Sized {
    fn with(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T>;

    fn at(self, action: &'static str, path: &std::path::Path) -> Result<T> {
        self.with(action, || path.to_owned())
    }

    /// A missing file is `None`, not an error.
    fn if_found(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<Option<T>> {
        match self.with(action, path) {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn with(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T> {
        self.map_err(|cause| Error { action, path: path(), cause: cause.into() })
    }
}
