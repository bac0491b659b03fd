//! Computes `SOURCE_DIGEST`, which changes whenever this crate's estimates may.

use std::path::Path;
use std::{fs, io};

/// FNV-1a, which is the same for every version of Rust. Line endings do not count.
fn digest(path: &Path, state: u64) -> io::Result<u64> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.is_dir() || path.extension().is_some_and(|kind| kind == "rs"));
        paths.sort();
        return paths.iter().try_fold(state, |state, path| digest(path, state));
    }
    let bytes = fs::read(path)?.into_iter().filter(|&byte| byte != b'\r');
    Ok(bytes.fold(state, |state, byte| (state ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    let digest = digest(Path::new("src"), 0xcbf2_9ce4_8422_2325)?;
    println!("cargo::rustc-env=SOURCE_DIGEST={digest:016x}");
    Ok(())
}
