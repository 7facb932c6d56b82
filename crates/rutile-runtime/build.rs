//! Names this build by its sources, so that the cache never serves one build's code to another.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// All that lies between tile IR and machine code.
const SOURCES: [&str; 5] =
    ["src", "../rutile-ir/src", "../rutile-cpu/src", "../rutile-gpu/src", "../../python/rutile/llvm.py"];

fn absorb(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        entries.iter().try_for_each(|entry| absorb(entry, hasher))
    } else {
        fs::read(path)?.hash(hasher);
        Ok(())
    }
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        absorb(Path::new(source), &mut hasher)?;
    }
    println!("cargo::rustc-env=RUTILE_BUILD={:016x}", hasher.finish());
    Ok(())
}
