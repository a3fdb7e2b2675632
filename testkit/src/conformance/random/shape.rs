//! Datatypes together with the plain list of their elements' offsets, and random ones.

use std::ops::Range;

use fastrand::Rng;

use transom::Result;
use transom::raw::{Datatype, Element, Order};

/// `count` items of a datatype. No two of its elements overlap.
#[derive(Clone)]
pub(in crate::conformance) struct Shape {
    pub datatype: Datatype,
    pub count: usize,
    /// The byte offset of each element, in the order in which they travel.
    pub offsets: Vec<isize>,
}

impl Shape {
    /// An array of a predefined type.
    pub fn plain(element: Element, count: usize) -> Self {
        let offsets = (0..count).map(|index| (index * element.extent()) as isize).collect();
        Self { datatype: Datatype::of(element).clone(), count, offsets }
    }

    /// The offsets from the first element's start to the last one's end, with its padding.
    pub fn span(&self, element: Element) -> Range<isize> {
        let (first, last) = (self.offsets.iter().min(), self.offsets.iter().max());
        first.zip(last).map_or(0..0, |(&first, &last)| first..last + element.extent() as isize)
    }

    /// The same elements, `by` bytes further on.
    pub fn shifted(&self, by: isize) -> Result<Self> {
        let datatype = Datatype::hindexed(&[(self.count, by)], &self.datatype)?;
        Ok(Self { datatype, count: 1, offsets: self.offsets.iter().map(|at| at + by).collect() })
    }

    /// `elements` elements, at multiples of their extent, through up to `depth` constructors.
    pub fn random(element: Element, elements: usize, depth: usize, rng: &mut Rng) -> Result<Self> {
        if depth == 0 {
            return Ok(Self::plain(element, elements));
        }
        let count = if elements == 0 { rng.usize(..3) } else { divisor(elements, rng) };
        let item = Self::item(element, elements / count.max(1), depth, rng)?;
        Ok(Self { count, ..item.placed(item.datatype.clone(), 0..count as isize) })
    }

    /// One item, whose extent is at least its span, so that copies of it do not overlap.
    fn item(element: Element, elements: usize, depth: usize, rng: &mut Rng) -> Result<Self> {
        if elements == 1 && (depth == 0 || rng.bool()) {
            return Ok(Self::plain(element, 1));
        }
        if depth == 0 {
            let datatype = Datatype::contiguous(elements, Datatype::of(element))?;
            return Ok(Self { datatype, count: 1, ..Self::plain(element, elements) });
        }
        if rng.u8(..6) == 0 {
            return Self::structure(element, elements, depth, rng);
        }
        let items = if elements == 0 { 0 } else { divisor(elements, rng) };
        let old = Self::item(element, elements.checked_div(items).unwrap_or(1), depth - 1, rng)?;
        let block = divisor(items.max(1), rng);
        let (blocks, gap, extent) = (items / block, rng.usize(..3), old.datatype.extent());
        let rows = |first: usize, stride: isize| {
            let starts = (0..blocks as isize).map(move |row| first as isize + row * stride);
            starts.flat_map(move |start| start..start + block as isize)
        };
        Ok(match rng.u8(..4) {
            0 | 1 => {
                let stride = (block + gap) as isize * if rng.bool() { 1 } else { -1 };
                let datatype = match rng.bool() {
                    true => Datatype::vector(blocks, block, stride, &old.datatype)?,
                    false => Datatype::hvector(blocks, block, stride * extent, &old.datatype)?,
                };
                old.placed(datatype, rows(0, stride))
            }
            2 => {
                let (row, column, width) = (rng.usize(..2), rng.usize(..=gap), block + gap);
                let mut lists = [[row + blocks, width], [blocks, block], [row, column]];
                let order = if rng.bool() { Order::C } else { Order::Fortran };
                if order == Order::Fortran {
                    lists.iter_mut().for_each(|list| list.reverse());
                }
                let [sizes, subsizes, starts] = &lists;
                let datatype = Datatype::subarray(sizes, subsizes, starts, order, &old.datatype)?;
                old.placed(datatype, rows(row * width + column, width as isize))
            }
            _ => {
                let (mut list, mut left, mut at) = (Vec::new(), items, rng.isize(-3..3));
                while left > 0 {
                    let len = rng.usize(..=block + 1).min(left);
                    list.push((len, at));
                    (left, at) = (left - len, at + (len + rng.usize(..2)) as isize);
                }
                rng.shuffle(&mut list);
                let places = list.iter().flat_map(|&(len, at)| at..at + len as isize);
                old.placed(Datatype::indexed(&list, &old.datatype)?, places)
            }
        })
    }

    /// Two unrelated items, the second in front of the first, resized to hold both.
    fn structure(element: Element, elements: usize, depth: usize, rng: &mut Rng) -> Result<Self> {
        let split = rng.usize(..=elements);
        let first = Self::item(element, split, depth - 1, rng)?;
        let second = Self::item(element, elements - split, depth - 1, rng)?;
        let (upper, lower) = (first.span(element), second.span(element));
        let at = upper.start - lower.end;
        let members =
            [(1, 0, &first.datatype), (0, 3, Datatype::of(element)), (1, at, &second.datatype)];
        let extent = upper.len() + lower.len() + rng.usize(..2) * element.extent();
        let datatype = Datatype::structure(&members)?;
        let datatype = Datatype::resized(&datatype, at + lower.start, extent as isize)?;
        let offsets = [first.offsets, second.shifted(at)?.offsets].concat();
        Ok(Self { datatype, count: 1, offsets })
    }

    /// One item of `datatype`, which holds copies of this item at these multiples of its extent.
    fn placed(&self, datatype: Datatype, places: impl Iterator<Item = isize>) -> Self {
        let (mut offsets, extent) = (Vec::new(), self.datatype.extent());
        for place in places {
            offsets.extend(self.offsets.iter().map(|at| at + place * extent));
        }
        Self { datatype, count: 1, offsets }
    }
}

fn divisor(number: usize, rng: &mut Rng) -> usize {
    let near = rng.usize(1..=number.isqrt() + 1);
    let small = (1..=near).rfind(|&divisor| number.is_multiple_of(divisor)).unwrap_or(1);
    if rng.bool() { small } else { number / small }
}
