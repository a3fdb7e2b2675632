//! Predefined datatypes as the engine's elements, and predefined operations as its own.

use crate::failure::{Failure, Outcome};
use crate::handle_cache::{Handle, QuickCache};
use rustc_hash::FxHashMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;
use transom_mpi_host::library;
use transom_mpi_host::sys::*;
use transom_window::{Element, Op};

/// The kinds of predefined type, in the order of `predefined.c`.
#[derive(Clone, Copy)]
#[repr(u8)]
#[expect(dead_code, reason = "some are made only from their number")]
pub(super) enum Family {
    Signed,
    Unsigned,
    Real,
    Complex,
    LongDouble,
    LongDoubleComplex,
    Bool,
    Byte,
    RealInt,
    SignedInt,
    RealReal,
}

type Families = FxHashMap<usize, Family>;

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    type Find = unsafe extern "C" fn(*const c_char) -> *mut c_void;
    type Note = unsafe extern "C" fn(*mut c_void, MPI_Datatype, c_int);
    unsafe extern "C" {
        fn transom_list_predefined(find: Find, note: Note, list: *mut c_void);
    }
    unsafe extern "C" fn note(list: *mut c_void, datatype: MPI_Datatype, family: c_int) {
        // A host gives the null handle to the types that it does not support.
        if datatype != MPI_DATATYPE_NULL {
            let family = std::mem::transmute::<u8, Family>(family as u8);
            (*list.cast::<Families>()).insert(datatype.bits(), family);
        }
    }
    let mut families = Families::default();
    // SAFETY: `note` gets the map that it expects, and numbers that are variants of `Family`.
    unsafe { transom_list_predefined(library::find_variable, note, (&raw mut families).cast()) };
    families
});

impl Family {
    /// The member of this family with `size` bytes of data.
    pub(super) fn element(self, size: usize) -> Option<Element> {
        use Element::*;
        let members: &[(usize, Element)] = match self {
            Self::Signed => &[(1, I8), (2, I16), (4, I32), (8, I64), (16, I128)],
            Self::Unsigned => &[(1, U8), (2, U16), (4, U32), (8, U64)],
            Self::Real => &[(2, F16), (4, F32), (8, F64), (16, F128)],
            Self::Complex => {
                &[(4, ComplexF16), (8, ComplexF32), (16, ComplexF64), (32, ComplexF128)]
            }
            Self::LongDouble => &[(16, LongDouble)],
            Self::LongDoubleComplex => &[(32, ComplexLongDouble)],
            Self::Bool => &[(1, Bool)],
            Self::Byte => &[(1, Byte)],
            Self::RealInt => &[(8, FloatInt), (12, DoubleInt), (20, LongDoubleInt)],
            Self::SignedInt => &[(6, ShortInt), (8, IntInt), (12, LongInt)],
            Self::RealReal => &[(8, FloatFloat), (16, DoubleDouble)],
        };
        members.iter().find(|member| member.0 == size).map(|member| member.1)
    }
}

static ELEMENTS: QuickCache = QuickCache::new();
static SIZES: QuickCache = QuickCache::new();
static OPS: QuickCache = QuickCache::new();

/// `None` also for a predefined type that has not been decoded yet.
#[inline(always)]
pub(crate) fn cached_element(datatype: MPI_Datatype) -> Option<Element> {
    // SAFETY: `find` stored an `Element` there.
    ELEMENTS.get(datatype).map(|element| unsafe { std::mem::transmute::<u8, Element>(element) })
}

/// The size of a decoded predefined type without padding, of which any count is one run of bytes.
#[inline(always)]
pub(crate) fn cached_size(datatype: MPI_Datatype) -> Option<usize> {
    SIZES.get(datatype).map(usize::from)
}

/// The element that `datatype` is, if it is predefined and the engine has one for it.
pub(crate) fn find(datatype: MPI_Datatype) -> Option<Element> {
    if let Some(element) = cached_element(datatype) {
        return Some(element);
    }
    let family = FAMILIES.get(&datatype.bits())?;
    let mut size = 0;
    // SAFETY: the type is predefined.
    unsafe { PMPI_Type_size(datatype, &mut size) };
    let element = family.element(size as usize)?;
    if element.extent() == size as usize {
        SIZES.insert(datatype, size as u8);
    }
    ELEMENTS.insert(datatype, element as u8);
    Some(element)
}

/// `None` also for a predefined operation that has not been decoded yet.
#[inline(always)]
pub(crate) fn cached_op(handle: MPI_Op) -> Option<Op> {
    // SAFETY: `op` stored an `Op` there.
    OPS.get(handle).map(|op| unsafe { std::mem::transmute::<u8, Op>(op) })
}

pub(crate) fn op(handle: MPI_Op) -> Outcome<Op> {
    if let Some(op) = cached_op(handle) {
        return Ok(op);
    }
    // SAFETY: the handles are constants.
    let predefined = unsafe {
        [
            (MPI_SUM, Op::Sum),
            (MPI_REPLACE, Op::Replace),
            (MPI_NO_OP, Op::NoOp),
            (MPI_PROD, Op::Product),
            (MPI_MIN, Op::Min),
            (MPI_MAX, Op::Max),
            (MPI_LAND, Op::LogicalAnd),
            (MPI_LOR, Op::LogicalOr),
            (MPI_LXOR, Op::LogicalXor),
            (MPI_BAND, Op::BitAnd),
            (MPI_BOR, Op::BitOr),
            (MPI_BXOR, Op::BitXor),
            (MPI_MINLOC, Op::MinLoc),
            (MPI_MAXLOC, Op::MaxLoc),
        ]
    };
    let Some(&(_, op)) = predefined.iter().find(|entry| entry.0 == handle) else {
        return Err(Failure::new(MPI_ERR_OP, "an accumulate takes only predefined operations"));
    };
    OPS.insert(handle, op as u8);
    Ok(op)
}
