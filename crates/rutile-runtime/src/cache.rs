//! Machine code on disk, named by a hash of all that made it.
//!
//! An entry is a checksum and then its contents. It is written whole and renamed into place, and is never the only
//! copy of anything: one that is missing, damaged or foreign is made again.

use std::fmt::Debug;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Once;
use std::{env, fs};

use rutile_ir::Function;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// A hash of the sources of all that lies between tile IR and machine code.
pub const BUILD: &str = env!("RUTILE_BUILD");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(blake3::Hash);

impl Key {
    /// `toolchain` is the target, and the version of whatever assembles for it.
    pub fn new(toolchain: &impl Debug, functions: &[Function]) -> Key {
        let mut hasher = blake3::Hasher::new();
        let parts = [BUILD.to_owned(), format!("{toolchain:?}")];
        for part in parts.into_iter().chain(functions.iter().map(Function::to_string)) {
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
}

impl Cache {
    pub fn from_environment() -> Cache {
        let shared = || Some(directory_in("TRITON_CACHE_DIR").or_else(dirs::cache_dir)?.join("rutile"));
        Cache { directory: directory_in("RUTILE_CACHE_DIR").or_else(shared) }
    }

    pub fn get_or_make<T: Serialize + DeserializeOwned>(
        &self,
        key: Key,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(entry) = self.read(key) {
            return Ok(entry);
        }
        let entry = make()?;
        if let Err(error) = self.write(key, &entry) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                let advice = "Set RUTILE_CACHE_DIR to a directory that can be written";
                let _ = writeln!(io::stderr(), "rutile: compiled kernels are not being saved: {error}. {advice}.");
            });
        }
        Ok(entry)
    }

    fn read<T: DeserializeOwned>(&self, key: Key) -> Option<T> {
        let bytes = fs::read(self.directory.as_ref()?.join(key.name())).ok()?;
        let (checksum, contents) = bytes.split_first_chunk::<{ blake3::OUT_LEN }>()?;
        (key.checksum(contents) == *checksum).then(|| postcard::from_bytes(contents).ok())?
    }

    fn write(&self, key: Key, entry: &impl Serialize) -> io::Result<()> {
        let directory = self.directory.as_ref().ok_or_else(|| io::Error::other("the user has no home directory"))?;
        let contents = postcard::to_stdvec(entry).map_err(io::Error::other)?;
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(key.checksum(&contents).as_bytes())?;
        file.write_all(&contents)?;
        file.persist(directory.join(key.name()))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rutile_ir::Builder;

    use super::*;

    fn key(name: &str) -> Key {
        Key::new(&"target", &[Builder::new(name).finish()])
    }

    fn cache_in(directory: &tempfile::TempDir) -> Cache {
        Cache { directory: Some(directory.path().join("cache")) }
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
        let path = |name| directory.path().join("cache").join(key(name).name());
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
}
