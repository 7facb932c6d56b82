//! Machine code on disk, named by a hash of all that made it.
//!
//! An entry is a checksum and then its contents. It is written whole and renamed into place, and is never the only
//! copy of anything: one that is missing, damaged or foreign is made again.

mod housekeeping;

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, fs};

pub use housekeeping::Usage;
use rutile_ir::Function;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// The most that the entries may come to, give or take a sixteenth.
const LIMIT_BYTES: u64 = 2 << 30;

/// A hash of the sources of all that lies between tile IR and machine code.
pub const BUILD: &str = env!("RUTILE_BUILD");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(blake3::Hash);

impl Key {
    /// `toolchain` is the target, and the version of whatever assembles for it.
    pub fn new(toolchain: &impl Debug, functions: &[Function]) -> Key {
        Key::of([format!("{toolchain:?}")].into_iter().chain(functions.iter().map(Function::to_string)))
    }

    /// For what the host program keeps beside machine code.
    pub fn of(parts: impl IntoIterator<Item = String>) -> Key {
        let mut hasher = blake3::Hasher::new();
        for part in [BUILD.to_owned()].into_iter().chain(parts) {
            hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
        }
        Key(hasher.finalize())
    }

    pub fn name(self) -> String {
        self.0.to_hex().to_string()
    }

    /// Keyed, so that an entry under another's name does not pass.
    fn checksum(self, contents: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), contents)
    }
}

/// The directory that an environment variable names, unless it is unset or empty.
pub fn directory_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub struct Cache {
    directory: Option<PathBuf>,
    limit_bytes: u64,
}

impl Cache {
    pub fn from_environment() -> Cache {
        let shared = || Some(directory_in("TRITON_CACHE_DIR").or_else(dirs::cache_dir)?.join("rutile"));
        Cache { directory: directory_in("RUTILE_CACHE_DIR").or_else(shared), limit_bytes: LIMIT_BYTES }
    }

    /// None if the user has no home directory.
    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    pub(crate) fn get_or_make<T: Serialize + DeserializeOwned>(
        &self,
        key: Key,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(entry) = self.get(key).and_then(|contents| postcard::from_bytes(&contents).ok()) {
            return Ok(entry);
        }
        let entry = make()?;
        if let Ok(contents) = postcard::to_stdvec(&entry) {
            self.put(key, &contents);
        }
        Ok(entry)
    }

    pub fn get(&self, key: Key) -> Option<Vec<u8>> {
        let mut file = fs::File::open(housekeeping::entry_path(self.directory()?, key)).ok()?;
        let metadata = file.metadata().ok().filter(is_trusted)?;
        let (mut checksum, mut contents) = ([0; blake3::OUT_LEN], Vec::new());
        file.read_exact(&mut checksum).and_then(|()| file.read_to_end(&mut contents)).ok()?;
        housekeeping::note_use(&file, &metadata);
        (key.checksum(&contents) == checksum).then_some(contents)
    }

    /// The first failure in a process gets a warning, and work goes on.
    pub fn put(&self, key: Key, contents: &[u8]) {
        if let Err(error) = self.write(key, contents) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                let advice = "Set RUTILE_CACHE_DIR to a directory that can be written";
                let _ = writeln!(io::stderr(), "rutile: compiled kernels are not being saved: {error}. {advice}.");
            });
        }
    }

    fn write(&self, key: Key, contents: &[u8]) -> io::Result<()> {
        let directory = self.directory().ok_or_else(|| io::Error::other("the user has no home directory"))?;
        fs::DirBuilder::new().mode(0o700).recursive(true).create(directory)?;
        let checksum = key.checksum(contents);
        let mut file = tempfile::NamedTempFile::with_suffix_in(housekeeping::UNFINISHED, directory)?;
        file.write_all(checksum.as_bytes())?;
        file.write_all(contents)?;
        file.persist(housekeeping::entry_path(directory, key))?;
        if housekeeping::is_due(checksum, contents.len() as u64, self.limit_bytes) {
            housekeeping::trim(directory, self.limit_bytes);
        }
        Ok(())
    }
}

/// An entry is code that will run, and anyone can work out a checksum. So it must be one that only this user, or the
/// administrator who made the machine's image, could have written.
fn is_trusted(metadata: &fs::Metadata) -> bool {
    // SAFETY: the call takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    [user, 0].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
}

#[cfg(test)]
mod tests {
    use rutile_ir::Builder;

    use super::*;

    fn key(name: &str) -> Key {
        Key::new(&"target", &[Builder::new(name).finish()])
    }

    fn cache_in(directory: &tempfile::TempDir) -> Cache {
        Cache { directory: Some(directory.path().join("cache")), limit_bytes: LIMIT_BYTES }
    }

    fn fetch(cache: &Cache, key: Key, fresh: u32) -> u32 {
        cache.get_or_make(key, || Ok(fresh)).unwrap()
    }

    #[test]
    fn an_entry_is_made_once() {
        let directory = tempfile::tempdir().unwrap();
        assert_eq!(fetch(&cache_in(&directory), key("a"), 1), 1);
        assert_eq!(fetch(&cache_in(&directory), key("a"), 2), 1);
        assert_eq!(fetch(&cache_in(&directory), key("b"), 3), 3);
    }

    #[test]
    fn the_key_covers_the_toolchain() {
        let functions = [Builder::new("a").finish()];
        assert_ne!(Key::new(&"old", &functions), Key::new(&"new", &functions));
    }

    #[test]
    fn damaged_and_foreign_entries_are_made_again() {
        let directory = tempfile::tempdir().unwrap();
        let cache = cache_in(&directory);
        let path = |name| housekeeping::entry_path(cache.directory().unwrap(), key(name));
        fetch(&cache, key("a"), 1);
        fetch(&cache, key("b"), 2);
        let whole = fs::read(path("a")).unwrap();
        let altered = [&whole[..whole.len() - 1], &[9]].concat();
        for (fresh, bytes) in (10..).zip([vec![], whole[..20].to_vec(), altered, fs::read(path("b")).unwrap()]) {
            fs::write(path("a"), bytes).unwrap();
            assert_eq!(fetch(&cache, key("a"), fresh), fresh);
            assert_eq!(fetch(&cache, key("a"), 0), fresh);
        }
    }

    #[test]
    fn work_goes_on_when_nothing_can_be_written() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("cache"), "a file in the directory's place").unwrap();
        assert_eq!(fetch(&cache_in(&directory), key("a"), 1), 1);
        assert_eq!(fetch(&cache_in(&directory), key("a"), 2), 2);
    }

    #[test]
    fn the_entries_stay_near_the_limit_and_the_oldest_go() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache { limit_bytes: 1 << 20, ..cache_in(&directory) };
        let numbered = |number: u32| Key::of([number.to_string()]);
        cache.put(numbered(0), &[0; 8000]);
        let first = fs::File::open(housekeeping::entry_path(cache.directory().unwrap(), numbered(0))).unwrap();
        first.set_modified(std::time::UNIX_EPOCH).unwrap();
        let bystander = directory.path().join("cache").join(numbered(0).name());
        fs::write(&bystander, "not the cache's").unwrap();
        for number in 1..500 {
            cache.put(numbered(number), &[0; 8000]);
            assert!(cache.usage().unwrap().bytes < 2 * cache.limit_bytes);
        }
        assert!(cache.usage().unwrap().bytes > cache.limit_bytes / 2);
        assert_eq!(cache.get(numbered(0)), None);
        cache.clear().unwrap();
        assert_eq!(cache.usage().unwrap().entries, 0);
        assert!(bystander.exists());
    }
}
