//! Small files that appear whole or not at all.

use std::io::{self, Write};
use std::path::Path;

/// Writes beside `path`, syncs, and renames. On Unix the file has mode 0600 from the start.
/// The folder is made if it is missing, with mode 0700.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().expect("the path names a file in a folder");
    private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

/// Makes a folder and its parents, where they are missing, for their owner alone.
pub fn private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}
