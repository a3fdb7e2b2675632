//! Operations in general: any datatypes, `MPI_PROC_NULL`, mistakes, and what hosts accept beyond the
//! standard.

use crate::datatype;
use crate::failure::{Failure, Outcome, unsigned};
use crate::handle_cache::Lent;
use crate::runtime;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use transom_mpi_host::sys::*;
use transom_window::{Buffer, Datatype, Element, Op, Request, Target, Window};

const IS_OPEN_MPI: bool = cfg!(mpi_abi = "openmpi");

/// An origin or result buffer: address, count and datatype.
#[derive(Clone, Copy)]
pub(crate) struct Local(pub *const c_void, pub i64, pub MPI_Datatype);

/// Rank, displacement, count and datatype.
#[derive(Clone, Copy)]
pub(crate) struct Remote(pub c_int, pub MPI_Aint, pub i64, pub MPI_Datatype);

/// A count of a decoded datatype.
struct Items(usize, Lent<Datatype>);

impl Items {
    #[inline(always)]
    unsafe fn decode(count: i64, datatype: MPI_Datatype) -> Outcome<Self> {
        if count == 0 && datatype == MPI_DATATYPE_NULL {
            return Ok(Self(0, Lent::of(Datatype::of(Element::Byte))));
        }
        Ok(Self(unsigned(count, "count", MPI_ERR_COUNT)?, datatype::decode(datatype)?))
    }

    #[inline(always)]
    fn at(&self, address: *const c_void) -> Buffer<'_> {
        Buffer { address: address.cast_mut().cast(), count: self.0, datatype: &self.1 }
    }

    #[inline(always)]
    fn in_window(&self, (rank, displacement): (usize, usize)) -> Target<'_> {
        Target { rank, displacement, count: self.0, datatype: &self.1 }
    }

    fn is_empty(&self) -> bool {
        self.0 == 0 || self.1.size() == 0
    }

    /// Takes the same bytes for elements of another type, if they are a whole array of those.
    fn retype(&mut self, element: Element) {
        if self.1.element() != Some(element)
            && let Some((count, datatype)) = self.1.retyped(self.0, element)
        {
            *self = Self(count, Lent::owning(Arc::new(datatype)));
        }
    }
}

impl Local {
    #[inline(always)]
    unsafe fn decode(self) -> Outcome<Items> {
        let items = Items::decode(self.1, self.2)?;
        // Null is `MPI_BOTTOM`, for a datatype that holds addresses.
        if self.0.is_null() && self.1 > 0 && datatype::find(self.2).is_some() {
            let problem = format_args!("the buffer is null, with a count of {}", self.1);
            return Err(Failure::new(MPI_ERR_BUFFER, problem));
        }
        Ok(items)
    }
}

impl Remote {
    /// The rank and displacement, and what lies there. `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    unsafe fn decode(self) -> Outcome<Option<((usize, usize), Items)>> {
        if self.0 == MPI_PROC_NULL {
            return Ok(None);
        }
        let rank = unsigned(self.0, "rank", MPI_ERR_RANK)?;
        let displacement = unsigned(self.1, "displacement", MPI_ERR_DISP)?;
        Ok(Some(((rank, displacement), Items::decode(self.2, self.3)?)))
    }
}

#[inline(never)]
pub(crate) unsafe fn put(window: &Window, origin: Local, target: Remote) -> Outcome<Request> {
    if let Some((place, there)) = target.decode()? {
        window.put(origin.decode()?.at(origin.0), there.in_window(place))?;
    }
    Ok(Request::DONE)
}

#[inline(never)]
pub(crate) unsafe fn get(window: &Window, origin: Local, target: Remote) -> Outcome<Request> {
    let Some((place, there)) = target.decode()? else { return Ok(Request::DONE) };
    Ok(window.get(origin.decode()?.at(origin.0), there.in_window(place))?)
}

/// An accumulate, which fetches if it has a result.
#[inline(never)]
pub(crate) unsafe fn accumulate(
    window: &Window,
    origin: Local,
    result: Option<Local>,
    target: Remote,
    op: MPI_Op,
) -> Outcome<Request> {
    let op = datatype::op(op)?;
    let Some((place, mut there)) = target.decode()? else { return Ok(Request::DONE) };
    // `MPI_NO_OP` ignores the origin, which may be anything.
    let origin = result.filter(|_| op == Op::NoOp).unwrap_or(origin);
    let mut from = origin.decode()?;
    let mut to = result.map(|result| Outcome::Ok((result.0, result.decode()?))).transpose()?;
    let only_moves = matches!(op, Op::Replace | Op::NoOp);
    match there.1.element() {
        _ if runtime::is_checking() => {}
        // Hosts move a structure of several types, though not atomically.
        None if only_moves && !there.is_empty() => {
            let mut request = Request::DONE;
            if let Some((address, to)) = &to {
                request = window.get(to.at(*address), there.in_window(place))?;
            }
            if op == Op::Replace {
                window.engine().wait(request)?;
                window.put(from.at(origin.0), there.in_window(place))?;
            }
            return Ok(request);
        }
        None => {}
        Some(mut element) => {
            // Hosts reduce bytes and truth values as the small integers that they are.
            let is_integer = !op.allows(element)
                && (element == Element::Byte || element == Element::Bool && !IS_OPEN_MPI);
            if is_integer {
                element = Element::U8;
                there.retype(element);
            }
            // They look only at the target's type, where nothing is computed from a buffer.
            if is_integer || only_moves {
                from.retype(element);
            }
            to.iter_mut().for_each(|(_, to)| to.retype(element));
        }
    }
    let (from, there) = (from.at(origin.0), there.in_window(place));
    Ok(match &to {
        Some((address, to)) => window.get_accumulate(from, to.at(*address), there, op)?,
        None => window.accumulate(from, there, op).map(|()| Request::DONE)?,
    })
}

/// The element, rank and displacement of a compare-and-swap. `None` for `MPI_PROC_NULL`.
#[inline(never)]
pub(crate) unsafe fn check_swap(
    buffers: [*const c_void; 3],
    target: Remote,
) -> Outcome<Option<(Element, usize, usize)>> {
    let Some(((rank, displacement), Items(_, datatype))) = target.decode()? else {
        return Ok(None);
    };
    if buffers.contains(&std::ptr::null()) {
        return Err(Failure::new(MPI_ERR_BUFFER, "a buffer is null"));
    }
    let element = match datatype::find(target.3) {
        Some(element) if element.can_compare_and_swap() => Some(element),
        // Open MPI compares the bytes of any type.
        _ if IS_OPEN_MPI && !runtime::is_checking() && datatype.lower_bound() == 0 => {
            let words = [Element::U8, Element::U16, Element::U32, Element::U64, Element::U128];
            words.into_iter().find(|word| word.extent() as isize == datatype.extent())
        }
        // The types of `MPI_Type_create_f90_integer` count as predefined.
        _ if datatype::is_predefined(target.3)? => {
            datatype.element().filter(|element| element.can_compare_and_swap())
        }
        _ => None,
    };
    let refusal =
        || Failure::new(MPI_ERR_TYPE, "the datatype must be an integer, a logical or a byte");
    Ok(Some((element.ok_or_else(refusal)?, rank, displacement)))
}
