//! What the ranks of a collective call must agree on, and the errors when they do not.

use crate::error::{Error, ErrorClass, ErrorKind};
use crate::kernel::{Element, Op};
use bytemuck::{Contiguous, Pod, Zeroable};

#[derive(Clone, Copy, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Call {
    Barrier,
    Broadcast,
    Allgather,
    AllgatherVarying,
    Gather,
    Scatter,
    Alltoall,
    AlltoallVarying,
    Allreduce,
    Reduce,
    Scan,
    ExclusiveScan,
    Agree,
    Named,
    Split,
    Duplicate,
    Subgroup,
    Create,
    Fence,
    OpenFence,
    OpenJointFence,
    OpenNewJointFence,
    CloseFence,
    AbortFence,
    Free,
    Finish,
    Attach,
}

/// In place of a call: the data is the error with which its sender gave the call up.
pub(super) const GIVEN_UP: u8 = transom_sync::Arrival::FAILED;

/// In place of an element: the operation is a digest of a Rust type.
const PLAIN: u8 = u8::MAX;

impl Call {
    pub fn name(code: u8) -> &'static str {
        match Self::from_integer(code) {
            Some(Self::Barrier) => "barrier",
            Some(Self::Broadcast) => "broadcast",
            Some(Self::Allgather) => "allgather",
            Some(Self::AllgatherVarying) => "allgather of varying lengths",
            Some(Self::Gather) => "gather",
            Some(Self::Scatter) => "scatter",
            Some(Self::Alltoall) => "alltoall",
            Some(Self::AlltoallVarying) => "alltoall of separate parts",
            Some(Self::Allreduce) => "allreduce",
            Some(Self::Reduce) => "reduce",
            Some(Self::Scan) => "scan",
            Some(Self::ExclusiveScan) => "exclusive scan",
            Some(Self::Agree) => "agree",
            Some(Self::Named) => "a library's collective",
            Some(Self::Split) => "split",
            Some(Self::Duplicate) => "duplicate",
            Some(Self::Subgroup) => "subgroup",
            Some(Self::Create) => "the creation of a window",
            Some(Self::Fence) => "fence",
            Some(Self::OpenFence) => "the fence that opens an epoch",
            Some(Self::OpenJointFence) => "the fence that opens the same windows as last time",
            Some(Self::OpenNewJointFence) => "the fence that opens several windows",
            Some(Self::CloseFence) => "the fence that closes an epoch",
            Some(Self::AbortFence) => "the fence that closes an epoch after an error",
            Some(Self::Free) => "free",
            Some(Self::Finish) => "finish",
            Some(Self::Attach) => "its first collective",
            None => "a collective that had failed there or on a third rank",
        }
    }

    pub fn mismatch(self, rank: usize, theirs: u8) -> Error {
        ErrorKind::Mismatch { mine: Self::name(self as u8), rank, theirs: Self::name(theirs) }
            .into()
    }
}

/// A call and its arguments, in two words so that it travels in registers.
///
/// The first holds, from its low end, a byte for the call, a byte for the element, two for the
/// operation and four for the root. For [`Call::Named`], all bytes after the call hold its name.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Signature {
    fields: u64,
    len: u64,
}

impl Signature {
    #[inline(always)]
    pub fn of(call: u8) -> Self {
        Self { fields: call.into(), len: 0 }
    }

    #[inline(always)]
    pub fn named(name: &str) -> Self {
        let (mut bytes, len) = ([0; 16], name.len().min(15));
        bytes[0] = Call::Named as u8;
        bytes[1..][..len].copy_from_slice(&name.as_bytes()[..len]);
        let bytes = u128::from_le_bytes(bytes);
        Self { fields: bytes as u64, len: (bytes >> 64) as u64 }
    }

    #[inline(always)]
    pub fn with_len(self, len: usize) -> Self {
        Self { len: len as u64, ..self }
    }

    #[inline(always)]
    pub fn with_root(self, root: usize) -> Self {
        Self { fields: self.fields | (root as u64) << 32, ..self }
    }

    #[inline(always)]
    pub fn with_reduction(self, element: Element, op: Op) -> Self {
        Self { fields: self.fields | (element as u64) << 8 | (op as u64) << 16, ..self }
    }

    /// The same call on items of `T`. Paths do not count, since the ranks may be different programs.
    #[inline(always)]
    pub fn with_type<T>(self) -> Self {
        let name = std::any::type_name::<T>().bytes().rev().take_while(|&byte| byte != b':');
        let mix = |digest: u32, byte: u8| (digest ^ u32::from(byte)).wrapping_mul(0x9e37_79b1);
        let digest = name.fold(size_of::<T>() as u32, mix) >> 16;
        Self { fields: self.fields | u64::from(PLAIN) << 8 | u64::from(digest) << 16, ..self }
    }

    #[inline(always)]
    pub fn call(self) -> u8 {
        self.fields as u8
    }

    pub fn name(self) -> String {
        if self.call() != Call::Named as u8 {
            return Call::name(self.call()).into();
        }
        let bytes = [self.fields, self.len].map(u64::to_le_bytes);
        String::from_utf8_lossy(&bytes.as_flattened()[1..]).trim_end_matches('\0').into()
    }

    /// The error for another rank's signature, which differs from this one.
    #[cold]
    pub fn mismatch(self, rank: usize, theirs: Self) -> Error {
        let (name, calls) = (self.name(), [self.call(), theirs.call()]);
        if calls.contains(&(Call::Named as u8)) {
            let message =
                format!("this rank called {name} where rank {rank} called {}", theirs.name());
            return Error::new(ErrorClass::RmaSync, message);
        }
        if calls[0] != calls[1] {
            let [mine, theirs] = calls.map(Call::name);
            return ErrorKind::Mismatch { mine, rank, theirs }.into();
        }
        let differing = self.arguments().into_iter().zip(theirs.arguments()).find(|(a, b)| a != b);
        let (class, difference) = match differing {
            Some(((class, mine), (_, theirs))) => {
                (class, format!("this one gave {mine}, and rank {rank} {theirs}"))
            }
            None => (ErrorClass::Type, format!("rank {rank} gave another type of element")),
        };
        Error::new(class, format!("the ranks differ in {name}: {difference}"))
    }

    /// Each argument in words, with the class of its error.
    fn arguments(self) -> [(ErrorClass, String); 4] {
        let [_, element, op, ..] = self.fields.to_le_bytes();
        let reduction = Element::from_code(element).zip(Op::from_code(op));
        let (element, op) = reduction
            .map(|(element, op)| (format!("{element:?}"), format!("{op:?}")))
            .unwrap_or_default();
        [
            (ErrorClass::Arg, format!("root {}", self.fields >> 32)),
            (ErrorClass::Type, format!("type {element}")),
            (ErrorClass::Op, format!("operation {op}")),
            (ErrorClass::Count, format!("a length of {} bytes", self.len)),
        ]
    }
}
