//! Each type constructor at the origin, the target and the result, with its offsets written out.

use super::super::random::model::{Call, Form, Plan};
use super::super::random::{ROUTES, Shape, run_plans};
use super::prelude::*;
use transom::raw::Order;

pub(super) const CASES: &[Case] = &[
    case!(any_constructor_meets_any_other).on(ROUTES),
    case!(a_struct_of_different_elements_moves_without_its_padding),
    case!(a_strided_transfer_may_take_many_packets).on(ROUTES),
    case!(an_irregular_transfer_may_take_many_packets).on(ROUTES),
    case!(a_zero_size_type_moves_nothing),
];

/// For each triple of shapes, for origin, target and result, makes all `calls` on an array of its own.
fn exchange(t: &Trial, element: Element, calls: &[Call], triples: &[[&Shape; 3]]) -> Result<()> {
    run_plans(t, |model, rank| {
        let mut plans = Vec::new();
        for (index, triple) in triples.iter().enumerate() {
            let len = triple[1].span(element).len() / element.extent();
            let array = model.add_array(rank, element, len + 2);
            let form = [Form::Datatypes, Form::Request, Form::Absolute][index % 3];
            plans.extend(calls.iter().map(|&call| {
                let [origin, target, result] = triple.map(Shape::clone);
                Plan { call, form, array, first: 1, origin, target, result }
            }));
        }
        Ok(plans)
    })
}

const CALLS: [Call; 4] =
    [Call::Get, Call::Put, Call::Accumulate(Op::Sum), Call::GetAccumulate(Op::Max)];

/// `count` items of a datatype of `i32`s, which lie at these indices.
fn ints(datatype: Datatype, count: usize, indices: impl IntoIterator<Item = isize>) -> Shape {
    Shape { datatype, count, offsets: indices.into_iter().map(|index| 4 * index).collect() }
}

fn any_constructor_meets_any_other(t: &Trial) -> Result<()> {
    let int = Datatype::of(Element::I32);
    let ends = Datatype::vector(2, 1, 2, int)?;
    let shapes = [
        Shape::plain(Element::I32, 6),
        ints(Datatype::contiguous(3, int)?, 2, 0..6),
        ints(Datatype::vector(3, 2, 5, int)?, 1, [0, 1, 5, 6, 10, 11]),
        ints(Datatype::hvector(2, 3, -16, int)?, 1, [0, 1, 2, -4, -3, -2]),
        ints(Datatype::indexed(&[(1, 7), (0, 99), (3, 2), (2, -3)], int)?, 1, [7, 2, 3, 4, -3, -2]),
        ints(Datatype::structure(&[(1, 20, int), (1, 4, &ends)])?, 2, [5, 1, 3, 10, 6, 8]),
        ints(
            Datatype::subarray(&[4, 5], &[2, 3], &[1, 2], Order::C, int)?,
            1,
            [7, 8, 9, 12, 13, 14],
        ),
        ints(
            Datatype::subarray(&[4, 5], &[2, 3], &[1, 2], Order::Fortran, int)?,
            1,
            [9, 10, 13, 14, 17, 18],
        ),
        // The columns of a matrix of two rows, and an array backwards.
        ints(Datatype::resized(&Datatype::vector(2, 1, 3, int)?, 0, 4)?, 3, [0, 3, 1, 4, 2, 5]),
        ints(Datatype::resized(int, 0, -4)?, 6, [0, -1, -2, -3, -4, -5]),
        ints(Datatype::vector(3, 1, -2, &ends)?, 1, [0, 2, -6, -4, -12, -10]),
    ];
    let mut triples = Vec::new();
    for (row, origin) in shapes.iter().enumerate() {
        for (column, target) in shapes.iter().enumerate() {
            triples.push([origin, target, &shapes[(row + column) % shapes.len()]]);
        }
    }
    exchange(t, Element::I32, &CALLS, &triples)
}

fn a_struct_of_different_elements_moves_without_its_padding(t: &Trial) -> Result<()> {
    let members = [
        (1, 0, Element::U8),
        (1, 8, Element::F64),
        (1, 16, Element::ShortInt),
        (3, 24, Element::I8),
    ];
    let record = Datatype::structure(
        &members.map(|(count, at, element)| (count, at, Datatype::of(element))),
    )?;
    same((record.size(), record.extent()), (18, 32))?;
    // The model sees them as bytes.
    let records = |datatype, count, starts: [isize; 3]| {
        let bytes = |at| [0..1, 8..18, 20..27].into_iter().flatten().map(move |byte| at + byte);
        Shape { datatype, count, offsets: starts.into_iter().flat_map(bytes).collect() }
    };
    let spread = records(Datatype::vector(3, 1, -2, &record)?, 1, [0, -64, -128]);
    let array = records(record, 3, [0, 32, 64]);
    let triples =
        [[&array, &spread, &spread], [&spread, &array, &array], [&array, &array, &spread]];
    exchange(t, Element::Byte, &[Call::Get, Call::Put], &triples)
}

fn a_strided_transfer_may_take_many_packets(t: &Trial) -> Result<()> {
    let rows = |rows: usize, len: usize, stride: isize| -> Result<Shape> {
        let datatype = Datatype::vector(rows, len, stride, Datatype::of(Element::I32))?;
        let starts = (0..rows as isize).map(|row| row * stride);
        Ok(ints(datatype, 1, starts.flat_map(|start| start..start + len as isize)))
    };
    let (short, long) = (rows(6000, 3, 4)?, rows(2, 9000, -9001)?);
    exchange(t, Element::I32, &CALLS[3..], &[[&long, &short, &long], [&short, &long, &short]])
}

/// Mostly short blocks, which travel in lists, among some that are too long for one.
fn an_irregular_transfer_may_take_many_packets(t: &Trial) -> Result<()> {
    let lens = (0..1500).map(|k| if k % 100 < 3 { 62 + k % 100 } else { 1 + k * k % 7 });
    let spread = |lens: &mut dyn Iterator<Item = usize>| -> Result<Shape> {
        let mut end = 0;
        let place = |len| {
            let start = end + 1 + end % 3;
            end = start + len as isize;
            (len, start)
        };
        let blocks: Vec<_> = lens.map(place).collect();
        let indices = blocks.iter().flat_map(|&(len, start)| start..start + len as isize);
        Ok(ints(Datatype::indexed(&blocks, Datatype::of(Element::I32))?, 1, indices))
    };
    let plain = Shape::plain(Element::I32, lens.clone().sum());
    let (forwards, backwards) = (spread(&mut lens.clone())?, spread(&mut lens.rev())?);
    let triples = [
        [&plain, &forwards, &plain],
        [&forwards, &forwards, &forwards],
        [&backwards, &forwards, &backwards],
        [&forwards, &plain, &forwards],
    ];
    exchange(t, Element::I32, &CALLS[..3], &triples)
}

fn a_zero_size_type_moves_nothing(t: &Trial) -> Result<()> {
    let int = Datatype::of(Element::I32);
    let none = Shape::plain(Element::I32, 0);
    let empty = ints(Datatype::vector(0, 3, 5, int)?, 7, []);
    let hollow = ints(Datatype::resized(&Datatype::indexed(&[(0, 9)], int)?, -8, 1 << 40)?, 3, []);
    let triples = [[&empty, &none, &hollow], [&none, &hollow, &empty], [&hollow, &empty, &none]];
    exchange(t, Element::I32, &CALLS, &triples)
}
