//! Lists folders.

use std::path::Path;

use crate::{Context, Result};

/// The names in a folder that are UTF-8. A missing folder has none.
pub fn names(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder).if_found("open folder", || folder.into())?.into_iter().flatten() {
        names.extend(entry.at("read folder", folder)?.file_name().into_string());
    }
    Ok(names)
}
