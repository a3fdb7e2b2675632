//! The host's datatypes as the engine's: decoded on first use, and forgotten when freed.

mod contents;
mod derived;
mod predefined;

pub(crate) use predefined::{cached_element, cached_op, cached_size, find, op};

use crate::failure::{Failure, Outcome};
use crate::handle_cache::{Decoded, Lent};
use transom_mpi_host::sys::*;
use transom_window::Datatype;

static DERIVED: Decoded<Datatype> = Decoded::new();

replace! {
    fn Type_free(datatype: *mut MPI_Datatype) |call| {
        if let Some(&datatype) = datatype.as_ref() {
            DERIVED.forget(datatype);
        }
        call.host()
    }
}

/// `handle` is null or live.
#[inline(always)]
pub(crate) unsafe fn decode(handle: MPI_Datatype) -> Outcome<Lent<Datatype>> {
    #[inline(never)]
    unsafe fn look_up(handle: MPI_Datatype) -> Outcome<Lent<Datatype>> {
        if let Some(datatype) = DERIVED.get(handle) {
            return Ok(datatype);
        }
        if handle == MPI_DATATYPE_NULL {
            return Err(Failure::new(MPI_ERR_TYPE, "the datatype is MPI_DATATYPE_NULL"));
        }
        let envelope = contents::Envelope::of(handle)?;
        Ok(match envelope.is_predefined().then(|| find(handle)).flatten() {
            Some(element) => Lent::of(Datatype::of(element)),
            None => DERIVED.insert(handle, derived::decode_or_recall(handle, &envelope)?),
        })
    }
    if let Some(element) = cached_element(handle) {
        return Ok(Lent::of(Datatype::of(element)));
    }
    DERIVED.recent(handle).map_or_else(|| look_up(handle), Ok)
}

/// `handle` is live.
pub(crate) unsafe fn is_predefined(handle: MPI_Datatype) -> Outcome<bool> {
    Ok(contents::Envelope::of(handle)?.is_predefined())
}
