//! MPI's predefined types and reduction operations, and which pairs of them it allows.

/// A predefined type: what a datatype is made of, and what an accumulate is atomic on.
///
/// The pair types, for [`Op::MinLoc`] and [`Op::MaxLoc`], are laid out as a C struct of a value and
/// then an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Element {
    /// `MPI_INT8_T`.
    I8,
    /// `MPI_UINT8_T`.
    U8,
    /// `MPI_INT16_T`.
    I16,
    /// `MPI_UINT16_T`.
    U16,
    /// `MPI_INT32_T`.
    I32,
    /// `MPI_UINT32_T`.
    U32,
    /// `MPI_INT64_T`.
    I64,
    /// `MPI_UINT64_T`.
    U64,
    /// `MPI_INTEGER16`.
    I128,
    /// An unsigned integer of 128 bits.
    U128,
    /// `MPI_FLOAT`.
    F32,
    /// `MPI_DOUBLE`.
    F64,
    /// `MPI_LONG_DOUBLE`, in 16 bytes: x87 extended precision on x86-64, IEEE binary128 elsewhere.
    LongDouble,
    /// `MPI_C_BOOL`. Any byte but zero is true.
    Bool,
    /// `MPI_BYTE`.
    Byte,
    /// `MPI_C_FLOAT_COMPLEX`.
    ComplexF32,
    /// `MPI_C_DOUBLE_COMPLEX`.
    ComplexF64,
    /// `MPI_C_LONG_DOUBLE_COMPLEX`.
    ComplexLongDouble,
    /// `MPI_FLOAT_INT`: an `f32` and an `i32`.
    FloatInt,
    /// `MPI_DOUBLE_INT`: an `f64` and an `i32`.
    DoubleInt,
    /// `MPI_LONG_INT`: an `i64` and an `i32`.
    LongInt,
    /// `MPI_2INT`: two `i32`.
    IntInt,
    /// `MPI_SHORT_INT`: an `i16`, two bytes of padding and an `i32`.
    ShortInt,
    /// `MPI_LONG_DOUBLE_INT`: a `long double` and an `i32`.
    LongDoubleInt,
    /// `MPI_2REAL`: two `f32`.
    FloatFloat,
    /// `MPI_2DOUBLE_PRECISION`: two `f64`.
    DoubleDouble,
    /// `MPI_REAL2`: IEEE binary16.
    F16,
    /// `MPI_REAL16`: IEEE binary128.
    F128,
    /// `MPI_COMPLEX4`.
    ComplexF16,
    /// `MPI_COMPLEX32`.
    ComplexF128,
}

/// The groups of types by which MPI says where an operation applies.
#[derive(Clone, Copy)]
enum Family {
    Integer,
    Float,
    Logical,
    Byte,
    Complex,
    Pair,
}

impl Element {
    /// Every element, each at the index of its code, `element as u8`.
    pub const ALL: [Self; 30] = {
        use Element::*;
        [
            I8,
            U8,
            I16,
            U16,
            I32,
            U32,
            I64,
            U64,
            I128,
            U128,
            F32,
            F64,
            LongDouble,
            Bool,
            Byte,
            ComplexF32,
            ComplexF64,
            ComplexLongDouble,
            FloatInt,
            DoubleInt,
            LongInt,
            IntInt,
            ShortInt,
            LongDoubleInt,
            FloatFloat,
            DoubleDouble,
            F16,
            F128,
            ComplexF16,
            ComplexF128,
        ]
    };

    /// The element for which `element as u8` is `code`. Local.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    /// The bytes from its first data byte to its last, so without padding at the end. Local.
    #[inline]
    pub const fn size(self) -> usize {
        use Element::*;
        match self {
            I8 | U8 | Bool | Byte => 1,
            I16 | U16 | F16 => 2,
            I32 | U32 | F32 | ComplexF16 => 4,
            I64 | U64 | F64 | ComplexF32 | FloatInt | IntInt | ShortInt | FloatFloat => 8,
            DoubleInt | LongInt => 12,
            I128 | U128 | F128 | LongDouble | ComplexF64 | DoubleDouble => 16,
            LongDoubleInt => 20,
            ComplexLongDouble | ComplexF128 => 32,
        }
    }

    /// The bytes from one element of an array to the next: C's `sizeof`. Local.
    #[inline]
    pub const fn extent(self) -> usize {
        match self {
            Self::DoubleInt | Self::LongInt => 16,
            Self::LongDoubleInt => 32,
            _ => self.size(),
        }
    }

    /// C's `_Alignof`.
    pub(crate) const fn alignment(self) -> usize {
        match self.family() {
            Family::Complex | Family::Pair => self.extent() / 2,
            _ => self.extent(),
        }
    }

    /// Whether MPI allows compare-and-swap on it: the integers, `Bool` and `Byte`. Local.
    #[inline]
    pub const fn can_compare_and_swap(self) -> bool {
        matches!(self.family(), Family::Integer | Family::Logical | Family::Byte)
    }

    #[inline]
    const fn family(self) -> Family {
        use Element::*;
        match self {
            I8 | U8 | I16 | U16 | I32 | U32 | I64 | U64 | I128 | U128 => Family::Integer,
            F16 | F32 | F64 | F128 | LongDouble => Family::Float,
            Bool => Family::Logical,
            Byte => Family::Byte,
            ComplexF16 | ComplexF32 | ComplexF64 | ComplexF128 | ComplexLongDouble => {
                Family::Complex
            }
            FloatInt | DoubleInt | LongInt | IntInt | ShortInt | LongDoubleInt | FloatFloat
            | DoubleDouble => Family::Pair,
        }
    }
}

/// How an accumulate combines an element of the origin with the one at the target.
///
/// ```
/// use transom_window::{Element, Op};
///
/// assert!(Op::Sum.allows(Element::ComplexF64));
/// assert!(!Op::Min.allows(Element::ComplexF64));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    /// `MPI_SUM`. Integers wrap.
    Sum,
    /// `MPI_PROD`. Integers wrap.
    Product,
    /// `MPI_MIN`. If either is a NaN, the target stays.
    Min,
    /// `MPI_MAX`. If either is a NaN, the target stays.
    Max,
    /// `MPI_LAND`. Gives 0 or 1.
    LogicalAnd,
    /// `MPI_LOR`. Gives 0 or 1.
    LogicalOr,
    /// `MPI_LXOR`. Gives 0 or 1.
    LogicalXor,
    /// `MPI_BAND`.
    BitAnd,
    /// `MPI_BOR`.
    BitOr,
    /// `MPI_BXOR`.
    BitXor,
    /// `MPI_MINLOC`: the pair with the lower value, and among equals the lower index.
    MinLoc,
    /// `MPI_MAXLOC`: the pair with the higher value, and among equals the lower index.
    MaxLoc,
    /// `MPI_REPLACE`: an atomic write.
    Replace,
    /// `MPI_NO_OP`: in a fetching call, an atomic read.
    NoOp,
}

impl Op {
    /// Every operation, each at the index of its code, `op as u8`.
    pub const ALL: [Self; 14] = {
        use Op::*;
        [
            Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor,
            MinLoc, MaxLoc, Replace, NoOp,
        ]
    };

    /// The operation for which `op as u8` is `code`. Local.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    /// Whether MPI defines this operation on `element`. Local.
    #[inline(always)]
    pub const fn allows(self, element: Element) -> bool {
        // One load, where the element and the operation are known only at run time.
        const ALLOWED: [u16; Element::ALL.len()] = {
            let mut allowed = [0; Element::ALL.len()];
            let mut pair = 0;
            while pair < allowed.len() * Op::ALL.len() {
                let (element, op) =
                    (Element::ALL[pair / Op::ALL.len()], Op::ALL[pair % Op::ALL.len()]);
                allowed[element as usize] |= (op.is_defined_for(element) as u16) << op as u16;
                pair += 1;
            }
            allowed
        };
        ALLOWED[element as usize] >> self as u16 & 1 != 0
    }

    const fn is_defined_for(self, element: Element) -> bool {
        use {Family::*, Op::*};
        let family = element.family();
        match self {
            Sum | Product => matches!(family, Integer | Float | Complex),
            Min | Max => matches!(family, Integer | Float),
            LogicalAnd | LogicalOr | LogicalXor => matches!(family, Integer | Logical),
            BitAnd | BitOr | BitXor => matches!(family, Integer | Byte),
            MinLoc | MaxLoc => matches!(family, Pair),
            Replace | NoOp => true,
        }
    }
}
