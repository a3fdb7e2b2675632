//! Building a datatype again from the arguments that the host remembers.

use super::contents::{Contents, Envelope, List};
use super::predefined::{self, Family};
use crate::failure::{Failure, Outcome, check};
use crate::handle_cache::Handle;
use crate::lock::Lock;
use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::Arc;
use transom_mpi_host::sys::*;
use transom_window::{Datatype, Element, Order};

/// Keeps the recursion within a thread's stack.
const DEEPEST: usize = 256;

/// The constructor and arguments of a datatype that is made of one predefined type.
type Description = (c_int, usize, List<i64>);

/// Some programs build a datatype for each operation, and mostly the same one as before.
static LAST: Lock<Option<(Description, Arc<Datatype>)>> = Lock::new(None);

/// `handle` is live, and `envelope` is its own.
pub(super) unsafe fn decode_or_recall(
    handle: MPI_Datatype,
    envelope: &Envelope,
) -> Outcome<Arc<Datatype>> {
    if envelope.is_predefined() {
        return decode(handle, envelope, 0).map(Arc::new);
    }
    let contents = envelope.open(handle)?;
    let build = || with_hosts_bounds(handle, construct(envelope.combiner, &contents, 1)?);
    let old = match contents.types[..] {
        [old] if predefined::cached_element(old).is_some() && !contents.numbers.spilled() => old,
        _ => return build().map(Arc::new),
    };
    if let Some(((combiner, last_old, numbers), datatype)) = &*LAST.lock()
        && (*combiner, *last_old, numbers) == (envelope.combiner, old.bits(), &contents.numbers)
    {
        return Ok(datatype.clone());
    }
    let datatype = Arc::new(build()?);
    let description = (envelope.combiner, old.bits(), contents.numbers.clone());
    *LAST.lock() = Some((description, datatype.clone()));
    Ok(datatype)
}

unsafe fn decode(handle: MPI_Datatype, envelope: &Envelope, depth: usize) -> Outcome<Datatype> {
    if depth == DEEPEST {
        return Err(Failure::new(
            MPI_ERR_TYPE,
            format_args!("the datatype is nested more than {DEEPEST} deep"),
        ));
    }
    let datatype = if envelope.is_predefined() {
        let mut size = 0;
        check(PMPI_Type_size(handle, &mut size))?;
        unlisted(handle, envelope, size as usize)?
    } else {
        construct(envelope.combiner, &envelope.open(handle)?, depth + 1)?
    };
    with_hosts_bounds(handle, datatype)
}

/// The host has the last word on bounds: it pads structures, and may know the old markers.
unsafe fn with_hosts_bounds(handle: MPI_Datatype, datatype: Datatype) -> Outcome<Datatype> {
    let (mut lower, mut extent) = (0, 0);
    check(PMPI_Type_get_extent(handle, &mut lower, &mut extent))?;
    let (lower, extent) = (lower as isize, extent as isize);
    let agree = (datatype.lower_bound(), datatype.extent()) == (lower, extent);
    Ok(if agree { datatype } else { Datatype::resized(&datatype, lower, extent)? })
}

/// A predefined type outside the table. One without an element can be moved and replaced, but not reduced.
unsafe fn unlisted(handle: MPI_Datatype, envelope: &Envelope, size: usize) -> Outcome<Datatype> {
    // Two kinds of real take 16 bytes, and a compiler picks the less precise one that will do.
    let is_extended = || {
        let [precision, range] = envelope.open(handle)?.numbers[..] else { return Ok(false) };
        Outcome::Ok(cfg!(target_arch = "x86_64") && precision <= 18 && range <= 4931)
    };
    let element = match (envelope.combiner, size) {
        (MPI_COMBINER_F90_INTEGER, _) => Family::Signed.element(size),
        (MPI_COMBINER_F90_REAL, 16) if is_extended()? => Some(Element::LongDouble),
        (MPI_COMBINER_F90_COMPLEX, 32) if is_extended()? => Some(Element::ComplexLongDouble),
        (MPI_COMBINER_F90_REAL, _) => Family::Real.element(size),
        (MPI_COMBINER_F90_COMPLEX, _) => Family::Complex.element(size),
        _ => None,
    };
    Ok(match element {
        Some(element) => Datatype::of(element).clone(),
        None => Datatype::contiguous(size, Datatype::of(Element::Byte))?,
    })
}

unsafe fn construct(combiner: c_int, contents: &Contents, depth: usize) -> Outcome<Datatype> {
    let part = |&handle: &MPI_Datatype| match predefined::find(handle) {
        Some(element) => Ok(Cow::Borrowed(Datatype::of(element))),
        // SAFETY: `contents` keeps its types alive.
        None => unsafe { decode(handle, &Envelope::of(handle)?, depth) }.map(Cow::Owned),
    };
    let (&first, rest) = contents.numbers.split_first().unwrap_or((&0, &[]));
    let count = first as usize;
    let blocks =
        || rest.iter().zip(&rest[count..]).map(|(&block, &at)| (block as usize, at as isize));
    let equal_blocks =
        || rest[1..].iter().map(|&at| (rest[0] as usize, at as isize)).collect::<Vec<_>>();
    if combiner == MPI_COMBINER_STRUCT {
        let parts = contents.types.iter().map(part).collect::<Outcome<Vec<_>>>()?;
        let fields: Vec<_> =
            blocks().zip(&parts).map(|((block, at), part)| (block, at, &**part)).collect();
        return Ok(Datatype::structure(&fields)?);
    }
    let unknown = || {
        Failure::new(MPI_ERR_TYPE, format_args!("the datatype has the unknown combiner {combiner}"))
    };
    let old = &*part(contents.types.first().ok_or_else(unknown)?)?;
    Ok(match combiner {
        // The caller applies the bounds.
        MPI_COMBINER_DUP | MPI_COMBINER_RESIZED => old.clone(),
        MPI_COMBINER_CONTIGUOUS => Datatype::contiguous(count, old)?,
        MPI_COMBINER_VECTOR => Datatype::vector(count, rest[0] as usize, rest[1] as isize, old)?,
        MPI_COMBINER_HVECTOR => Datatype::hvector(count, rest[0] as usize, rest[1] as isize, old)?,
        MPI_COMBINER_INDEXED => Datatype::indexed(&blocks().collect::<Vec<_>>(), old)?,
        MPI_COMBINER_HINDEXED => Datatype::hindexed(&blocks().collect::<Vec<_>>(), old)?,
        MPI_COMBINER_INDEXED_BLOCK => Datatype::indexed(&equal_blocks(), old)?,
        MPI_COMBINER_HINDEXED_BLOCK => Datatype::hindexed(&equal_blocks(), old)?,
        MPI_COMBINER_SUBARRAY => {
            let numbers: List<usize> = rest.iter().map(|&number| number as usize).collect();
            let [sizes, subsizes, starts] =
                [0, 1, 2].map(|array| &numbers[array * count..][..count]);
            let order =
                if rest[3 * count] == MPI_ORDER_C.into() { Order::C } else { Order::Fortran };
            Datatype::subarray(sizes, subsizes, starts, order, old)?
        }
        MPI_COMBINER_DARRAY => distributed_array(rest, old)?,
        _ => return Err(unknown()),
    })
}

/// `numbers` are those of `MPI_Type_create_darray` from the rank on.
fn distributed_array(numbers: &[i64], old: &Datatype) -> Outcome<Datatype> {
    let (rank, dimensions) = (numbers[0], numbers[1] as usize);
    let [sizes, distributions, arguments, grid] =
        [0, 1, 2, 3].map(|array| &numbers[2 + array * dimensions..][..dimensions]);
    let mut fastest_first: Vec<usize> = (0..dimensions).collect();
    if numbers[2 + 4 * dimensions] == MPI_ORDER_C.into() {
        fastest_first.reverse();
    }
    fastest_first.into_iter().try_fold(old.clone(), |inner, dimension| {
        let (size, processes) = (sizes[dimension] as usize, grid[dimension] as usize);
        // The grid of processes is in C order whatever the array's.
        let coordinate =
            (rank / grid[dimension + 1..].iter().product::<i64>()) as usize % processes;
        let block = match (distributions[dimension] as c_int, arguments[dimension] as c_int) {
            (MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_DFLT_DARG) => size.div_ceil(processes),
            (MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG) => 1,
            (MPI_DISTRIBUTE_BLOCK | MPI_DISTRIBUTE_CYCLIC, argument) => argument as usize,
            _ => size,
        };
        let starts = (coordinate * block..size).step_by((block * processes).max(1));
        let mine: Vec<_> = starts.map(|start| (block.min(size - start), start as isize)).collect();
        Ok(Datatype::resized(
            &Datatype::indexed(&mine, &inner)?,
            0,
            size as isize * inner.extent(),
        )?)
    })
}
