//! The offsets of a ragged all-to-all. They are data, so no spec can check them.

use xlaops_copy::Span;

use crate::error::{Error, Result};

/// The four index vectors of every replica, one replica after another.
pub struct Offsets<'a> {
    pub input_offsets: &'a [i64],
    pub send_sizes: &'a [i64],
    pub output_offsets: &'a [i64],
    pub recv_sizes: &'a [i64],
    pub operand_rows: usize,
    pub output_rows: usize,
}

/// Rows that go from one replica to another.
#[derive(Clone, Copy)]
pub struct Transfer {
    sender: usize,
    receiver: usize,
    from_row: usize,
    to_row: usize,
    rows: usize,
}

impl Offsets<'_> {
    /// Checks every slice, and lists those that are not empty by receiver and row.
    pub fn transfers(&self, groups: &[Vec<usize>]) -> Result<Vec<Transfer>> {
        let replicas: usize = groups.iter().map(Vec::len).sum();
        let slices = self.send_sizes.len() / replicas.max(1);
        let vectors = [self.input_offsets, self.send_sizes, self.output_offsets, self.recv_sizes];
        let fits = |group: &Vec<usize>| {
            slices.is_multiple_of(group.len()) && group.iter().all(|&id| id < replicas)
        };
        if vectors.iter().any(|vector| vector.len() != slices * replicas)
            || !groups.iter().all(fits)
        {
            return Err(Error::invalid("arguments", "the index vectors do not fit the groups"));
        }
        let mut transfers = Vec::new();
        transfers.try_reserve_exact(self.send_sizes.iter().filter(|&&size| size > 0).count())?;
        for group in groups {
            for (position, &sender) in group.iter().enumerate() {
                let per_member = slices / group.len();
                for slice in 0..slices {
                    let receiver = group[slice / per_member];
                    let partner = position * per_member + slice % per_member;
                    transfers.extend(self.transfer(
                        slices,
                        (sender, slice),
                        (receiver, partner),
                    )?);
                }
            }
        }
        transfers.sort_unstable_by_key(|each| (each.receiver, each.to_row, each.sender));
        let collide = |pair: &&[Transfer]| {
            pair[0].receiver == pair[1].receiver && pair[0].to_row + pair[0].rows > pair[1].to_row
        };
        if let Some([first, second]) = transfers.windows(2).find(collide) {
            let message = format_args!(
                "output_offsets overlap: slices from replicas {} and {} both write row {} of replica {}",
                first.sender, second.sender, second.to_row, second.receiver
            );
            return Err(Error::invalid("writes_disjoint", message));
        }
        Ok(transfers)
    }

    fn transfer(
        &self,
        slices: usize,
        (sender, slice): (usize, usize),
        (receiver, partner): (usize, usize),
    ) -> Result<Option<Transfer>> {
        let index = sender * slices + slice;
        let (size, expected) =
            (self.send_sizes[index], self.recv_sizes[receiver * slices + partner]);
        let Ok(rows) = usize::try_from(size) else {
            let message = format_args!(
                "send_sizes[{slice}] of replica {sender} must not be negative, got {size}"
            );
            return Err(Error::invalid("sizes_not_negative", message));
        };
        if size != expected {
            let message = format_args!(
                "send_sizes[{slice}] of replica {sender} is {size}, but its partner, \
                 recv_sizes[{partner}] of replica {receiver}, is {expected}"
            );
            return Err(Error::invalid("sizes_agree", message));
        }
        if rows == 0 {
            return Ok(None);
        }
        let start = |offset: i64, limit: usize| {
            usize::try_from(offset).ok().filter(|&start| start.saturating_add(rows) <= limit)
        };
        let (from, to) = (self.input_offsets[index], self.output_offsets[index]);
        let from_row = start(from, self.operand_rows).ok_or_else(|| {
            let message = format_args!(
                "replica {sender} sends {rows} rows from input_offsets[{slice}] = {from}, but operand has {} rows",
                self.operand_rows
            );
            Error::invalid("reads_in_bounds", message)
        })?;
        let to_row = start(to, self.output_rows).ok_or_else(|| {
            let message = format_args!(
                "replica {sender} sends {rows} rows to output_offsets[{slice}] = {to} of replica {receiver}, but output has {} rows",
                self.output_rows
            );
            Error::invalid("writes_in_bounds", message)
        })?;
        Ok(Some(Transfer { sender, receiver, from_row, to_row, rows }))
    }

    /// The copies that carry out `transfers` between C-contiguous stacked arrays. Rows that nothing
    /// lands on are taken from `background`, or left alone if there is none.
    pub fn spans<'a>(
        &self,
        transfers: &[Transfer],
        row_bytes: usize,
        operand: &'a [u8],
        background: Option<&'a [u8]>,
    ) -> Result<Vec<Span<'a>>> {
        let mut spans = Vec::new();
        spans.try_reserve_exact((1 + usize::from(background.is_some())) * transfers.len() + 1)?;
        let gap = |start: usize, end: usize| {
            background.map(|bytes| Span { source: &bytes[start..end], target_offset: start })
        };
        let mut written = 0;
        for each in transfers {
            let from = (each.sender * self.operand_rows + each.from_row) * row_bytes;
            let to = (each.receiver * self.output_rows + each.to_row) * row_bytes;
            spans.extend(gap(written, to));
            spans.push(Span {
                source: &operand[from..][..each.rows * row_bytes],
                target_offset: to,
            });
            written = to + each.rows * row_bytes;
        }
        spans.extend(background.and_then(|bytes| gap(written, bytes.len())));
        Ok(spans)
    }
}
