//! The summary of a partitioned module, as the tuples that `_inspect/partitioner/summary.py` names.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use xlaops_hlo::summary::{Buffer, Phase, Place};
use xlaops_hlo::{Groups, Speeds, summarize};

fn place(place: Place) -> (u32, &'static str) {
    let phase = match place.phase {
        Phase::Forward => "forward",
        Phase::Backward => "backward",
        Phase::Recomputed => "recomputed",
    };
    (place.frame, phase)
}

fn rows<T, Row>(items: Vec<T>, row: impl FnMut(T) -> Row) -> Vec<Row> {
    items.into_iter().map(row).collect()
}

fn groups<'py>(py: Python<'py>, groups: &Groups) -> PyResult<Bound<'py, PyTuple>> {
    let rows = groups.rows.iter().map(|row| PyTuple::new(py, row));
    PyTuple::new(py, rows.collect::<PyResult<Vec<_>>>()?)
}

#[pyfunction]
pub fn summarize_module<'py>(
    py: Python<'py>,
    module: &[u8],
    devices: usize,
    flops_per_second: f64,
    bytes_per_second: f64,
) -> PyResult<Bound<'py, PyDict>> {
    let speeds = Speeds { flops: flops_per_second, bytes: bytes_per_second };
    let found = py.detach(|| summarize(module, devices, speeds));
    let found = found.map_err(|error| PyValueError::new_err(error.to_string()))?;
    let buffer = |b: Buffer| (b.shape, b.bytes, place(b.place), b.gathered_layers);
    let collectives = rows(found.collectives, |c| {
        let (at, cut, widened) = (place(c.place), c.is_cut_again, c.is_widened);
        (
            c.kind,
            c.groups,
            c.shape,
            c.bytes,
            c.moved_bytes,
            c.count,
            at,
            cut,
            widened,
            c.runs_needed,
        )
    });
    let arguments = rows(found.arguments, |a| {
        (a.name, a.shape, a.bytes, a.elements, a.updated_by, a.donated_to, a.is_multiplied)
    });
    let all_groups = found.groups.iter().map(|each| groups(py, each));
    let out = PyDict::new(py);
    out.set_item("frames", rows(found.frames, |each| (each.file, each.line, each.caller)))?;
    out.set_item("groups", all_groups.collect::<PyResult<Vec<_>>>()?)?;
    out.set_item("collectives", collectives)?;
    out.set_item("work", rows(found.work, |(at, work)| (place(at), work.flops, work.seconds)))?;
    out.set_item("arguments", arguments)?;
    out.set_item("results", rows(found.results, buffer))?;
    out.set_item("temporaries", rows(found.temporaries, buffer))?;
    out.set_item("moments", rows(found.moments, |(bytes, at)| (bytes, place(at))))?;
    out.set_item("gaps", rows(found.gaps, |gap| (gap.kind, gap.name, place(gap.place))))?;
    Ok(out)
}
