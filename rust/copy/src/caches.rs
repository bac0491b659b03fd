//! The sizes of this machine's data caches.

use std::path::Path;

/// In bytes.
#[derive(Debug, PartialEq)]
pub(crate) struct Caches {
    pub first: usize,
    pub last: usize,
}

impl Caches {
    /// What Linux reports, and elsewhere the sizes of a common CPU.
    pub fn native() -> Self {
        let common = Self { first: 32 << 10, last: 16 << 20 };
        Self::listed_in(Path::new("/sys/devices/system/cpu/cpu0/cache")).unwrap_or(common)
    }

    fn listed_in(folder: &Path) -> Option<Self> {
        let read = |index: usize, name: &str| {
            std::fs::read_to_string(folder.join(format!("index{index}/{name}"))).ok()
        };
        let listed = (0..).map_while(|index| read(index, "type").zip(read(index, "size")));
        let sizes = listed.filter(|(kind, _)| kind.trim() != "Instruction").map(|(_, size)| {
            size.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1 << 10)
        });
        match sizes.collect::<Option<Vec<_>>>()?[..] {
            [first, .., last] => Some(Self { first, last }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instruction_caches_are_left_out_and_a_listing_in_another_form_is_not_used() {
        let folder = std::env::temp_dir().join(format!("xlaops-caches-{}", std::process::id()));
        let with = |index: usize, kind: &str, size: &str| {
            let cache = folder.join(format!("index{index}"));
            std::fs::create_dir_all(&cache).unwrap();
            std::fs::write(cache.join("type"), kind).unwrap();
            std::fs::write(cache.join("size"), size).unwrap();
            Caches::listed_in(&folder)
        };
        assert_eq!(with(0, "Instruction\n", "64K\n"), None);
        assert_eq!(with(1, "Data\n", "48K\n"), None);
        assert_eq!(
            with(2, "Unified\n", "2048K\n"),
            Some(Caches { first: 48 << 10, last: 2 << 20 })
        );
        assert_eq!(with(3, "Unified\n", "large\n"), None);
        std::fs::remove_dir_all(folder).unwrap();
    }
}
