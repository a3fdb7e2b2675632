//! MPI's derived datatypes: which bytes of a buffer an operation touches, and in what order.
//!
//! `build` checks a description and works out its bounds, `layout` is the compiled form, and
//! `cursor` walks it.

mod build;
mod cursor;
mod layout;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

pub use build::{DatatypeError, Order};
pub(crate) use cursor::{Cursor, Run, zip_unordered};
use layout::Layout;

use crate::kernel::Element;

/// A layout of elements in memory, as MPI's type constructors describe it.
///
/// It is compiled when built and needs no commit. A regular one takes memory by its description,
/// not by its length. Cloning is cheap, and it may be dropped while an operation that uses it is in
/// flight. Every method is local.
///
/// ```
/// use transom_window::{Datatype, Element};
///
/// // One column of a matrix of 100 rows and 8 columns.
/// let column = Datatype::vector(100, 1, 8, Datatype::of(Element::F64))?;
/// assert_eq!((column.size(), column.extent()), (800, (99 * 8 + 1) * 8));
/// # Ok::<(), transom_window::DatatypeError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Datatype {
    bytes: Layout,
    /// The layout for [`View::Elements`], where it differs: only `ShortInt` has padding inside.
    elements: Option<Arc<Layout>>,
    outline: Outline,
}

/// What is known of a datatype without walking it.
#[derive(Clone, Copy, Debug)]
struct Outline {
    /// The bytes in [`View::Elements`], which are at least those in [`View::Bytes`].
    stream_len: usize,
    /// MPI's lower and upper bound.
    bounds: Bounds,
    /// Whether `resized` set them. Such bounds override those of plain data in any type built on it.
    resized: bool,
    /// The first byte touched and the one after the last. Meaningless without data.
    touched: Bounds,
    alignment: u8,
    element: Option<Element>,
}

/// Two offsets whose difference fits an `isize`.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    lower: isize,
    upper: isize,
}

/// Which bytes of a datatype make up its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum View {
    /// Data bytes only, for put and get.
    Bytes,
    /// Whole elements of [`Element::size`] bytes, for accumulates. Those of a block are that far
    /// apart, so an array of pairs with padding at their end has one block for each.
    Elements,
}

static PREDEFINED: [Datatype; Element::ALL.len()] = {
    let mut table = [const { Datatype::unbroken(Element::Byte) }; Element::ALL.len()];
    let mut code = 0;
    while code < table.len() {
        let datatype = Datatype::unbroken(Element::ALL[code]);
        // A constant may not run a destructor.
        std::mem::forget(std::mem::replace(&mut table[code], datatype));
        code += 1;
    }
    table
};

static SHORT_INT: LazyLock<Datatype> = LazyLock::new(|| {
    let whole = Datatype::unbroken(Element::ShortInt);
    Datatype {
        bytes: Layout::sequence([Layout::block(0, 2), Layout::block(4, 4)].into_iter()),
        elements: Some(Arc::new(whole.bytes)),
        outline: whole.outline,
    }
});

impl Datatype {
    /// How deeply irregular types may lie inside one another. A level that only lengthens a block
    /// or a stride does not count.
    pub const MAX_NESTING: usize = 128;

    /// The predefined datatype of one element.
    #[inline]
    pub fn of(element: Element) -> &'static Self {
        match element {
            Element::ShortInt => &SHORT_INT,
            _ => &PREDEFINED[element as usize],
        }
    }

    const fn unbroken(element: Element) -> Self {
        Self {
            bytes: Layout::block(0, element.size()),
            elements: None,
            outline: Outline {
                stream_len: element.size(),
                bounds: Bounds { lower: 0, upper: element.extent() as isize },
                resized: false,
                touched: Bounds { lower: 0, upper: element.size() as isize },
                alignment: element.alignment() as u8,
                element: Some(element),
            },
        }
    }

    /// The bytes of data, without gaps or padding: `MPI_Type_size`.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.size()
    }

    /// The lower bound, as `MPI_Type_get_extent` gives it.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.outline.bounds.lower
    }

    /// The bytes from one item of an array of this type to the next. It may be negative.
    #[inline]
    pub fn extent(&self) -> isize {
        self.outline.bounds.upper - self.outline.bounds.lower
    }

    /// The element that it is made of, if there is only one kind. An accumulate needs that.
    #[inline]
    pub fn element(&self) -> Option<Element> {
        self.outline.element
    }

    /// The same bytes as elements of another kind, for an accumulate.
    ///
    /// # Safety
    /// `element` has no padding, and every block of this type is a whole number of them.
    pub unsafe fn reinterpreted(&self, element: Element) -> Self {
        Self { outline: Outline { element: Some(element), ..self.outline }, ..self.clone() }
    }

    /// A count and a datatype for the bytes of `count` items, taken as `element`s. `None` unless
    /// every block is plainly a whole number of those.
    pub fn retyped(&self, count: usize, element: Element) -> Option<(usize, Self)> {
        let (new, size) = (Self::of(element), element.size());
        new.dense()?;
        let whole_elements = self.element().filter(|_| self.elements.is_none());
        if whole_elements.map_or(1, Element::size).is_multiple_of(size) {
            let outline =
                Outline { element: Some(element), stream_len: self.size(), ..self.outline };
            return Some((count, Self { bytes: self.bytes.clone(), elements: None, outline }));
        }
        let len = self.stream_len(count, View::Bytes).filter(|len| len.is_multiple_of(size))?;
        (self.dense() == Some(0)).then(|| (len / size, new.clone()))
    }

    /// The offset from which any count of it is one gapless run, in both views, if that is so.
    #[inline]
    pub(crate) fn dense(&self) -> Option<isize> {
        let gapless = self.bytes.is_block() && self.bytes.len as isize == self.extent();
        (gapless && self.elements.is_none()).then_some(self.bytes.offset)
    }

    /// The offsets that `count` items touch, from the first byte to the last; `0..0` if they have
    /// no data. `None` if an offset, the distance or the stream's length overflows an `isize`.
    #[inline]
    pub(crate) fn span(&self, count: usize) -> Option<Range<isize>> {
        if self.stream_len(count, View::Elements)? == 0 {
            return Some(0..0);
        }
        let touched = self.outline.touched.repeated(count, self.extent())?;
        Some(touched.lower..touched.upper)
    }

    /// The bytes in the stream of `count` items. `None` if that overflows an `isize`.
    #[inline]
    pub(crate) fn stream_len(&self, count: usize, view: View) -> Option<usize> {
        let len = match view {
            View::Bytes => self.size(),
            View::Elements => self.outline.stream_len,
        };
        len.checked_mul(count).filter(|&len| len <= isize::MAX as usize)
    }

    /// Walks `count` items, which [`Self::stream_len`] must accept. The offsets mean something only
    /// if [`Self::span`] does too.
    #[inline]
    pub(crate) fn cursor(&self, count: usize, view: View) -> Cursor<'_> {
        Cursor::new(self.layout(view), count, self.extent())
    }

    #[inline]
    fn layout(&self, view: View) -> &Layout {
        match (view, &self.elements) {
            (View::Elements, Some(elements)) => elements,
            _ => &self.bytes,
        }
    }
}
