//! Two maps of one file have different addresses, yet a write to one shows in the other.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::PathBuf;

use numpy::PyUntypedArray;
use pyo3::intern;
use pyo3::prelude::*;
use xlaops_interop::arrays::{self, BufferError, addresses, owns_memory};

use super::Array;

/// Addresses at which a file, or shared memory, is mapped.
struct Map {
    addresses: Range<usize>,
    /// Equal for two maps of one file.
    file: String,
    offset: usize,
    /// Whether writes reach the file.
    is_shared: bool,
}

/// Refuses targets that are mapped from the same bytes as a source, or as each other.
#[inline]
pub fn check_apart(sources: &[Array], targets: &[Array]) -> Result<(), BufferError> {
    if targets.iter().all(owns_memory) { Ok(()) } else { check_views(sources, targets) }
}

fn check_views(sources: &[Array], targets: &[Array]) -> Result<(), BufferError> {
    let may_be_mapped = |array: &&Array| !owns_memory(&root(array));
    let written: Vec<&Array> = targets.iter().filter(may_be_mapped).collect();
    if written.is_empty() {
        return Ok(());
    }
    let read: Vec<&Array> = sources.iter().filter(may_be_mapped).collect();
    if written.len() + read.len() < 2 {
        return Ok(());
    }
    let all = || read.iter().chain(&written).copied();
    let end = all().map(|array| addresses(array).end).max().unwrap_or(0);
    let mut maps =
        maps_of_process(end).unwrap_or_else(|| all().filter_map(map_of_memmap).collect());
    maps.sort_unstable_by_key(|map| map.addresses.start);
    maps.dedup_by_key(|map| map.addresses.start);
    let in_files = |array: &&Array, is_written: bool| {
        let Range { start, end } = addresses(array);
        let later = &maps[maps.partition_point(|map| map.addresses.end <= start)..];
        let overlapped = later.iter().take_while(move |map| map.addresses.start < end);
        overlapped.filter(move |map| map.is_shared || !is_written).map(move |map| {
            let Range { start: low, end: high } = map.addresses;
            let in_file =
                |address: usize| map.offset.saturating_add(address.clamp(low, high) - low);
            (map.file.as_str(), in_file(start)..in_file(end))
        })
    };
    arrays::check_apart(
        read.iter().flat_map(|array| in_files(array, false)),
        written.iter().flat_map(|array| in_files(array, true)),
    )
}

/// The array that this one is a view of, or itself.
pub fn root<'py>(array: &Array<'py>) -> Array<'py> {
    let base = |array: &Array<'py>| {
        array.getattr(intern!(array.py(), "base")).ok()?.cast_into::<PyUntypedArray>().ok()
    };
    // NumPy keeps chains short, but a subclass could claim to be its own base.
    std::iter::successors(base(array), base).take(64).last().unwrap_or_else(|| array.clone())
}

/// The maps below `end`, whoever made them, where the kernel lists them as Linux does.
fn maps_of_process(end: usize) -> Option<Vec<Map>> {
    let mut maps = Vec::new();
    for line in BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        let mut words = line.split(' ');
        let [span, access, offset, device, inode] = [(); 5].map(|()| words.next().unwrap_or(""));
        let (low, high) = span.split_once('-')?;
        let [low, high, offset] =
            [low, high, offset].map(|hex| usize::from_str_radix(hex, 16).ok());
        if low? >= end {
            break;
        }
        if (device, inode) != ("00:00", "0") {
            let (file, is_shared) = (format!("{device} {inode}"), access.ends_with('s'));
            maps.push(Map { addresses: low?..high?, file, offset: offset?, is_shared });
        }
    }
    Some(maps)
}

/// Elsewhere, only a `numpy.memmap` of a file with a name can say what it maps.
fn map_of_memmap(array: &Array) -> Option<Map> {
    let (py, root) = (array.py(), root(array));
    let path: PathBuf = root.getattr(intern!(py, "filename")).ok()?.extract().ok()?;
    let status = py.import("os").and_then(|os| os.call_method1("stat", (&path,)));
    let identity = status.and_then(|status| {
        Ok(format!("{} {}", status.getattr("st_dev")?, status.getattr("st_ino")?))
    });
    Some(Map {
        addresses: addresses(&root),
        file: identity.unwrap_or_else(|_| path.display().to_string()),
        offset: root.getattr(intern!(py, "offset")).ok()?.extract().ok()?,
        is_shared: true,
    })
}
