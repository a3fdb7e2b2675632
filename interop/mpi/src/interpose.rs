//! Taking the place of the host's functions, and calling the ones that were replaced.
//!
//! Each replacement is exported as both `MPI_*` and `PMPI_*`. Fortran bindings and profilers call
//! the latter, and would otherwise split a window between two engines.
//!
//! An export passes its arguments on as machine words, whatever their types. Every parameter in MPI
//! is an integer or a pointer, which takes one register or one stack slot, so the call also reaches
//! an MPI with wider handles unharmed.

use std::ffi::c_int;

/// A function of machine words that calls what `$find` gives, with one jump after the first time.
macro_rules! trampoline {
    ($(#[$attribute:meta])? $name:ident, $symbol:expr, ($($arg:ident),*), $find:expr) => {
        $(#[$attribute])?
        unsafe extern "C" fn $name($($arg: usize),*) -> usize {
            use std::ffi::{CStr, c_void};
            use std::sync::atomic::{AtomicPtr, Ordering};
            type Words = unsafe extern "C" fn($($arg: usize),*) -> usize;
            static TARGET: AtomicPtr<c_void> = AtomicPtr::new(resolve as *mut c_void);

            unsafe extern "C" fn resolve($($arg: usize),*) -> usize {
                let symbol = CStr::from_bytes_until_nul(concat!($symbol, "\0").as_bytes());
                let find: fn(&CStr) -> *mut c_void = $find;
                let target = find(symbol.expect("a nul was appended"));
                // A process that has no MPI yet may still load one.
                if transom_mpi_host::library::attach().is_some() {
                    TARGET.store(target, Ordering::Release);
                }
                std::mem::transmute::<*mut c_void, Words>(target)($($arg),*)
            }

            std::mem::transmute::<*mut c_void, Words>(TARGET.load(Ordering::Acquire))($($arg),*)
        }
    };
}

/// The function that stands in for one that the host lacks.
macro_rules! lacking {
    ($symbol:expr) => {{
        extern "C" fn lacking() -> usize {
            $crate::failure::host_lacks($symbol) as usize
        }
        lacking
    }};
}

/// Calls the host's function of this name, or else the substitute.
macro_rules! host {
    ($symbol:expr, $parameters:tt) => {
        host!($symbol, $parameters, lacking!($symbol))
    };
    ($symbol:expr, ($($arg:ident: $type:ty),*), $substitute:expr) => {{
        trampoline!(#[inline(always)] forward, $symbol, ($($arg),*), |symbol| {
            let found = transom_mpi_host::library::find(symbol);
            found.map_or($substitute as *mut c_void, std::ptr::NonNull::as_ptr)
        });
        #[allow(clippy::unnecessary_cast)]
        let word = forward($($arg as $type as usize),*);
        word as std::ffi::c_int
    }};
}

/// Exports one function under each of several symbols. The substitute is as for [`host`].
macro_rules! export {
    ([$first:expr $(, $symbol:expr)*], $parameters:tt -> $result:ty $body:block) => {
        export!([$first $(, $symbol)*] or lacking!($first), $parameters -> $result $body);
    };
    ([$($symbol:expr),*] or $substitute:expr, $parameters:tt -> $result:ty $body:block) => {
        const _: () = {
            /// # Safety
            /// The program keeps the MPI standard's rules for this call.
            unsafe extern "C" fn replacement $parameters -> $result $body
            $(export!(@symbol $symbol, $substitute, $parameters);)*
        };
    };
    (@symbol $symbol:expr, $substitute:expr, ($($arg:ident: $type:ty),* $(,)?)) => {
        const _: () = {
            trampoline!(#[unsafe(export_name = $symbol)] exported, $symbol, ($($arg),*), |symbol| {
                $crate::route::choose(symbol, replacement as *mut c_void, $substitute as *mut c_void)
            });
        };
    };
}

/// Replaces MPI functions, named without their prefix. A body gets a [`Call`].
///
/// `fn Name and Name_c` also replaces the large-count form, with `Count` standing for the integer
/// that differs. If the host has no such form, the plain one serves the counts that fit it.
macro_rules! replace {
    ($(fn $name:ident $(and $large:ident)? ($($parameters:tt)*) |$call:ident| $body:block)*) => {$(
        const _: () = {
            #[allow(unused)]
            type Count = std::ffi::c_int;
            replace!(@export $name or lacking!(concat!("MPI_", stringify!($name))),
                ($($parameters)*) |$call| $body);
        };
        replace!(@large $name [$($large)?] ($($parameters)*) |$call| $body);
    )*};
    (@large $name:ident [] $parameters:tt |$call:ident| $body:block) => {};
    (@large $name:ident [$large:ident] ($($arg:ident: $type:ty),* $(,)?) |$call:ident| $body:block) => {
        #[allow(clippy::useless_conversion)]
        const _: () = {
            type Count = transom_mpi_host::sys::MPI_Count;
            unsafe extern "C" fn narrowed($($arg: usize),*) -> usize {
                let wide = [$(size_of::<$type>()),*];
                let narrow = {
                    type Count = std::ffi::c_int;
                    [$(size_of::<$type>()),*]
                };
                let fits = |(index, word): (usize, usize)| {
                    wide[index] == narrow[index] || std::ffi::c_int::try_from(word as isize).is_ok()
                };
                if ![$($arg),*].into_iter().enumerate().all(fits) {
                    return lacking!(concat!("MPI_", stringify!($large)))();
                }
                host!(concat!("PMPI_", stringify!($name)), ($($arg: usize),*)) as usize
            }
            replace!(@export $large or narrowed, ($($arg: $type),*) |$call| $body);
        };
    };
    (@export $name:ident or $substitute:expr, ($($arg:ident: $type:ty),* $(,)?) |$call:ident| $body:block) => {
        export!([concat!("MPI_", stringify!($name)), concat!("PMPI_", stringify!($name))] or $substitute,
            ($($arg: $type),*) -> std::ffi::c_int {
                let $call = $crate::interpose::Call::new(
                    concat!("MPI_", stringify!($name)),
                    move || host!(concat!("PMPI_", stringify!($name)), ($($arg: $type),*), $substitute),
                );
                $body
            });
    };
}

/// One call of a replaced function, with its arguments.
pub(crate) struct Call<F> {
    pub(crate) name: &'static str,
    forward: F,
}

impl<F: Fn() -> c_int> Call<F> {
    #[inline(always)]
    pub(crate) fn new(name: &'static str, forward: F) -> Self {
        Self { name, forward }
    }

    /// Has the host make the call.
    #[inline(always)]
    pub(crate) fn host(&self) -> c_int {
        (self.forward)()
    }
}
