//! Names the cache's files, counts them, and removes those that have gone unused for longest.
//!
//! The directory may be one that the user keeps other things in, so only files with the cache's endings are touched.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Cache, Key};

const ENTRY: &str = ".rutile";
pub const UNFINISHED: &str = ".rutile-part";

/// An unfinished file of this age has lost its writer. Uses closer together than this are not told apart.
const A_WHILE: Duration = Duration::from_secs(3600);
/// What a file system gives even the smallest file.
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub entries: u64,
    pub bytes: u64,
}

struct Found {
    path: PathBuf,
    bytes: u64,
    age: Duration,
    is_entry: bool,
}

pub fn entry_path(directory: &Path, key: Key) -> PathBuf {
    directory.join(key.name() + ENTRY)
}

fn age(metadata: &Metadata) -> Duration {
    metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// An entry's time is that of its last use.
pub fn note_use(file: &File, metadata: &Metadata) {
    if age(metadata) > A_WHILE {
        // A cache that is read-only is never trimmed either.
        let _ = file.set_modified(SystemTime::now());
    }
}

/// Whether the writer of an entry is to trim. Listing the directory is slow and processes share no count, so the
/// checksum draws a lot, which comes up about 64 times while the limit's worth of bytes is written.
pub fn is_due(checksum: blake3::Hash, bytes: u64, limit_bytes: u64) -> bool {
    let lot = checksum.as_bytes()[..8].iter().fold(0, |lot, &byte| lot << 8 | u64::from(byte));
    lot % (limit_bytes / 64) < bytes.max(BLOCK_BYTES)
}

/// Other processes add and remove files meanwhile, so one that cannot be read is passed over.
fn list(directory: &Path) -> io::Result<Vec<Found>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let examine = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_entry = name.strip_suffix(ENTRY).is_some_and(|stem| blake3::Hash::from_hex(stem).is_ok());
        let metadata = (is_entry || name.ends_with(UNFINISHED)).then(|| entry.metadata().ok())??;
        let bytes = metadata.len().next_multiple_of(BLOCK_BYTES);
        Some(Found { path: entry.path(), bytes, age: age(&metadata), is_entry })
    };
    Ok(entries.flatten().filter_map(examine).collect())
}

pub fn trim(directory: &Path, limit_bytes: u64) {
    let mut files = list(directory).unwrap_or_default();
    files.sort_by_key(|file| file.age);
    let mut newer_bytes = 0;
    for file in files {
        newer_bytes += if file.is_entry { file.bytes } else { 0 };
        if if file.is_entry { newer_bytes > limit_bytes } else { file.age > A_WHILE } {
            // Another process may have been first.
            let _ = fs::remove_file(file.path);
        }
    }
}

impl Cache {
    fn files(&self) -> io::Result<Vec<Found>> {
        self.directory().map_or(Ok(Vec::new()), list)
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let files = self.files()?;
        let entries = files.iter().filter(|file| file.is_entry).count() as u64;
        Ok(Usage { entries, bytes: files.iter().map(|file| file.bytes).sum() })
    }

    pub fn clear(&self) -> io::Result<()> {
        self.files()?.into_iter().try_for_each(|file| match fs::remove_file(file.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
    }
}
