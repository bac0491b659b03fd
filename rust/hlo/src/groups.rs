//! The devices that take part in a collective, in each of the forms that XLA stores them in.

use std::collections::HashMap;

use prost::Message;

use crate::proto::{Instruction, MeshGroups};
use crate::{Error, Result};

/// Rows of positions in the mesh.
#[derive(Clone, Debug, Eq, Hash, PartialEq, serde::Serialize)]
#[serde(transparent)]
pub struct Groups {
    pub rows: Vec<Vec<u32>>,
}

impl Groups {
    /// Whether no device has another to talk to.
    pub fn is_alone(&self) -> bool {
        self.rows.iter().all(|row| row.iter().all(|&device| device == row[0]))
    }
}

/// A program's distinct groups. It has few, and each may name thousands of devices.
#[derive(Default)]
pub struct Known {
    list: Vec<Groups>,
    by_form: HashMap<Vec<u8>, usize>,
}

impl Known {
    pub fn index(&mut self, raw: &Instruction, devices: usize) -> Result<usize> {
        let form = Instruction {
            groups: raw.groups.clone(),
            pairs: raw.pairs.clone(),
            group_list: raw.group_list.clone(),
            iota_groups: raw.iota_groups.clone(),
            mesh_groups: raw.mesh_groups.clone(),
            opcode: if raw.opcode == "collective-permute" { "pairs" } else { "" }.into(),
            ..Instruction::default()
        };
        let key = form.encode_to_vec();
        if let Some(&index) = self.by_form.get(&key) {
            return Ok(index);
        }
        let groups = expand(raw, devices).ok_or_else(|| {
            Error(format!("the groups of a {:.40} do not fit {devices} devices", raw.opcode))
        })?;
        let index = self.list.iter().position(|each| *each == groups).unwrap_or_else(|| {
            self.list.push(groups);
            self.list.len() - 1
        });
        self.by_form.insert(key, index);
        Ok(index)
    }

    pub fn get(&self, index: usize) -> &Groups {
        &self.list[index]
    }

    pub fn into_list(self) -> Vec<Groups> {
        self.list
    }
}

fn expand(raw: &Instruction, devices: usize) -> Option<Groups> {
    let listed = raw.group_list.as_ref().map_or(&raw.groups, |list| &list.groups);
    let rows: Vec<Vec<i64>> = if raw.opcode == "collective-permute" {
        raw.pairs.iter().map(|pair| vec![pair.source, pair.target]).collect()
    } else if let Some(iota) = &raw.iota_groups {
        rows_of(&transposed(&iota.sizes, &iota.order, devices)?, iota.group_size)?
    } else if let Some(mesh) = &raw.mesh_groups {
        along_axes(mesh, devices)?
    } else if listed.is_empty() {
        vec![(0..devices as i64).collect()]
    } else {
        listed.iter().map(|group| group.devices.clone()).collect()
    };
    let position = |id: i64| (0..devices as i64).contains(&id).then_some(id as u32);
    let rows = rows.into_iter().map(|row| row.into_iter().map(position).collect());
    let rows: Vec<Vec<u32>> = rows.collect::<Option<_>>()?;
    rows.iter().all(|row| !row.is_empty()).then_some(Groups { rows })
}

fn rows_of(ids: &[i64], size: i64) -> Option<Vec<Vec<i64>>> {
    let size = usize::try_from(size).ok().filter(|&n| n > 0 && ids.len().is_multiple_of(n))?;
    Some(ids.chunks(size).map(<[i64]>::to_vec).collect())
}

fn product(sizes: &[i64]) -> Option<i64> {
    sizes.iter().try_fold(1i64, |total, &size| total.checked_mul(size).filter(|_| size > 0))
}

/// `arange(n).reshape(sizes).transpose(order).ravel()`.
pub fn transposed(sizes: &[i64], order: &[i64], devices: usize) -> Option<Vec<i64>> {
    product(sizes).filter(|&total| total <= devices as i64)?;
    let identity: Vec<i64> = (0..sizes.len() as i64).collect();
    let order = if order.is_empty() { &identity } else { order };
    let mut sorted = order.to_vec();
    sorted.sort_unstable();
    (sorted == identity).then_some(())?;
    let mut ids = vec![0];
    for dimension in order.iter().map(|&each| each as usize).filter(|&each| sizes[each] > 1) {
        let (size, stride) = (sizes[dimension], product(&sizes[dimension + 1..])?);
        ids = ids.iter().flat_map(|id| (0..size).map(move |k| id + k * stride)).collect();
    }
    Some(ids)
}

/// Devices are in one group if they differ only along the given axes, or parts of axes.
pub fn along_axes(groups: &MeshGroups, devices: usize) -> Option<Vec<Vec<i64>>> {
    let mesh = groups.mesh.as_ref()?;
    let sizes: Vec<_> = mesh.axes.iter().map(|axis| axis.size).collect();
    let total = product(&sizes).filter(|&total| total <= devices as i64)?;
    let ids = match &mesh.iota {
        Some(iota) => transposed(&iota.sizes, &iota.order, devices)?,
        None if mesh.devices.is_empty() => (0..total).collect(),
        None => mesh.devices.clone(),
    };
    (ids.len() as i64 == total).then_some(())?;
    // For each position: the first of its group, and its own rank in the group.
    let mut keys: Vec<(i64, i64, usize)> = (0..total).map(|at| (at, 0, at as usize)).collect();
    let mut group_size = 1;
    for each in &groups.axes {
        let axis = each.axis as usize;
        let whole = *sizes.get(axis)?;
        let (before, size) = each.part.as_ref().map_or((1, whole), |at| (at.size_before, at.size));
        let through = product(&[before, size]).filter(|through| whole % through == 0)?;
        let stride = whole / through * product(&sizes[axis + 1..])?;
        group_size = product(&[group_size, size]).filter(|&size| size <= total)?;
        for (first, rank, at) in &mut keys {
            let coordinate = *at as i64 / stride % size;
            (*first, *rank) = (*first - coordinate * stride, *rank * size + coordinate);
        }
    }
    keys.sort_unstable();
    rows_of(&keys.iter().map(|key| ids[key.2]).collect::<Vec<_>>(), group_size)
}
