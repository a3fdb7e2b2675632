//! One epoch over several windows.

use std::fmt::Display;
use std::ops::Deref;

use smallvec::SmallVec;

use super::lock::take_all;
use super::scope::{closing, fenced};
use super::{Epoch, Joint, Passive, Window};
use crate::raw::{self, FenceEpoch};
use crate::{Error, Plain, Result};

/// Runs `body` in a fence epoch of several windows with the same ranks. Each of its fences is one
/// synchronisation for all of them. Every rank gives the same windows. Collective.
///
/// ```
/// let world = transom::init()?;
/// let next = (world.rank() + 1) % world.size();
/// let (mut heat, mut flags) = (world.allocate::<f64>(1)?, world.allocate::<u8>(1)?);
/// transom::fence((&mut heat, &mut flags), |(heat, flags), fence| {
///     heat.put(next, 0, &[36.6])?;
///     flags.put(next, 0, &[1])?;
///     fence.step()?;
///     assert_eq!((heat.local()[0].get(), flags.local()[0].get()), (36.6, 1));
///     Ok(())
/// })?;
/// # Ok::<(), transom::Error>(())
/// ```
///
/// None of the epochs outlives the scope:
///
/// ```compile_fail,E0521
/// let world = transom::init().unwrap();
/// let (mut one, mut other) = (world.allocate::<u8>(1).unwrap(), world.allocate::<u8>(1).unwrap());
/// let mut kept = None;
/// transom::fence((&mut one, &mut other), |(one, _), _| Ok(kept = Some(one)));
/// ```
pub fn fence<'w, 'env, W: WindowSet<'w, 'env, Joint, E>, R, E: From<Error> + Display>(
    windows: W,
    body: impl FnOnce(&W::Epochs, &JointFence) -> Result<R, E>,
) -> Result<R, E> {
    let mut raws = Raws::default();
    // SAFETY: the windows were borrowed mutably, the body only borrows their epochs, and `fenced`
    // completes or cancels every fetch.
    unsafe {
        let epochs = windows.epochs(&mut raws);
        fenced(&raws.0, |epoch| body(&epochs, &JointFence(epoch)))
    }
}

/// [`Window::lock_all`] for several windows. One-sided.
///
/// ```
/// let world = transom::init()?;
/// let (mut tail, mut items) = (world.allocate::<usize>(1)?, world.allocate::<f32>(world.size())?);
/// transom::lock_all((&mut tail, &mut items), |(tail, items)| {
///     items.put(0, tail.fetch_add(0, 0, 1)?, &[0.5])
/// })?;
/// # Ok::<(), transom::Error>(())
/// ```
pub fn lock_all<'w, 'env, W: WindowSet<'w, 'env, Passive, E>, R, E: From<Error>>(
    windows: W,
    body: impl FnOnce(&W::Epochs) -> Result<R, E>,
) -> Result<R, E> {
    fn unlocking<R, E: From<Error>>(
        windows: &[&raw::Window],
        body: impl FnOnce() -> Result<R, E>,
    ) -> Result<R, E> {
        let Some((first, rest)) = windows.split_first() else { return body() };
        closing(first, || unlocking(rest, body), |window, _| window.unlock_all())
    }
    let mut raws = Raws::default();
    // SAFETY: the body only borrows the epochs, and `closing` completes or cancels every fetch.
    let epochs = unsafe { windows.epochs(&mut raws) };
    let lock = |index: usize, limit| match limit {
        None => raws.0[index].lock_all_now().map(|()| true),
        Some(limit) => raws.0[index].lock_all_within(limit),
    };
    take_all(raws.0.len(), lock, |index| raws.0[index].unlock_all())?;
    unlocking(&raws.0, || body(&epochs))
}

/// The fences within a [`fence`] over several windows.
pub struct JointFence<'a>(&'a FenceEpoch<'a>);

impl JointFence<'_> {
    /// [`Epoch::fence`] for all the windows. Collective.
    #[inline]
    pub fn step(&self) -> Result<()> {
        self.0.step()
    }
}

/// One window's epoch among several. It dereferences to an [`Epoch`].
pub struct JointEpoch<'w, 'env, T: Plain, K>(&'w Epoch<'env, T, K>);

impl<'env, T: Plain, K> Deref for JointEpoch<'_, 'env, T, K> {
    type Target = Epoch<'env, T, K>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        self.0
    }
}

/// It cannot be named outside, so neither can [`WindowSet`] be implemented there.
#[derive(Default)]
pub struct Raws<'w>(SmallVec<[&'w raw::Window; 8]>);

/// The windows of [`fence`] or [`lock_all`]: a `&mut Window`, or a tuple, an array or a `Vec` of such
/// sets. The closure gets their epochs in the same shape.
pub trait WindowSet<'w, 'env, K, E> {
    /// The same shape, with a [`JointEpoch`] for each window.
    type Epochs;

    /// # Safety
    /// The epochs are used only while they are open, and their fetches end before `'env` does.
    #[doc(hidden)]
    unsafe fn epochs(self, raws: &mut Raws<'w>) -> Self::Epochs;
}

impl<'w, 'env: 'w, T: Plain, K: 'w, E> WindowSet<'w, 'env, K, E> for &'w mut Window<'_, T, E> {
    type Epochs = JointEpoch<'w, 'env, T, K>;

    unsafe fn epochs(self, raws: &mut Raws<'w>) -> Self::Epochs {
        raws.0.push(&self.parts.endpoint.raw);
        JointEpoch(Epoch::of(&self.parts.endpoint))
    }
}

impl<'w, 'env, K, E, W: WindowSet<'w, 'env, K, E>> WindowSet<'w, 'env, K, E> for Vec<W> {
    type Epochs = Vec<W::Epochs>;

    unsafe fn epochs(self, raws: &mut Raws<'w>) -> Self::Epochs {
        self.into_iter().map(|windows| windows.epochs(raws)).collect()
    }
}

impl<'w, 'env, K, E, W: WindowSet<'w, 'env, K, E>, const N: usize> WindowSet<'w, 'env, K, E>
    for [W; N]
{
    type Epochs = [W::Epochs; N];

    unsafe fn epochs(self, raws: &mut Raws<'w>) -> Self::Epochs {
        self.map(|windows| windows.epochs(raws))
    }
}

macro_rules! tuples {
    ($(($($set:ident $index:tt),*))*) => {$(
        impl<'w, 'env, K, E, $($set: WindowSet<'w, 'env, K, E>),*> WindowSet<'w, 'env, K, E> for ($($set,)*) {
            type Epochs = ($($set::Epochs,)*);

            unsafe fn epochs(self, raws: &mut Raws<'w>) -> Self::Epochs {
                ($(self.$index.epochs(raws),)*)
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, F 4)
    (A 0, B 1, C 2, D 3, F 4, G 5)
}
