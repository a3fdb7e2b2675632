//! Finding the MPI that the process has loaded, without loading one.
//!
//! It may lie outside the global scope, as it does under a Python extension.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A symbol's address.
pub type Address = NonNull<c_void>;

/// A binary interface of MPI. Handles and constants differ between them in size and meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// That of MPICH and its derivatives.
    Mpich,
    /// That of Open MPI.
    OpenMpi,
    /// That of MPI 5.
    Standard,
    /// Any other.
    Unknown,
}

impl Abi {
    /// The one that this crate was built for.
    pub const BUILT: Self = if cfg!(mpi_abi = "openmpi") {
        Self::OpenMpi
    } else if cfg!(mpi_abi = "standard") {
        Self::Standard
    } else {
        Self::Mpich
    };

    /// Its name in a message.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mpich => "MPICH or Intel MPI",
            Self::OpenMpi => "Open MPI",
            Self::Standard => "the standard MPI ABI",
            Self::Unknown => "another MPI",
        }
    }
}

struct Library {
    abi: Abi,
    handle: usize,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The ABI of the process's MPI, or `None` while it has none. Once this has given [`Abi::BUILT`],
/// all of [`sys`](crate::sys) may be used.
pub fn attach() -> Option<Abi> {
    unsafe extern "C" {
        fn transom_mpi_bind_handles(find: unsafe extern "C" fn(*const c_char) -> *mut c_void);
    }
    static BOUND: OnceLock<Abi> = OnceLock::new();
    if LIBRARY.get().is_none() {
        let path = object_of(find(c"PMPI_Comm_rank")?)?.path;
        let handle = open(path)?;
        let has = |name| symbol(handle, name).is_some();
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next()?;
        // The standard prescribes the library's name.
        let abi = match file.starts_with(b"libmpi_abi.") {
            true => Abi::Standard,
            false if has(c"ompi_mpi_comm_world") => Abi::OpenMpi,
            false if has(c"MPIR_Dup_fn") => Abi::Mpich,
            false => Abi::Unknown,
        };
        LIBRARY.get_or_init(|| Library { abi, handle: handle.expose_provenance() });
    }
    let abi = LIBRARY.get()?.abi;
    Some(*BOUND.get_or_init(|| {
        if abi == Abi::BUILT {
            // SAFETY: it runs once, before any handle is read.
            unsafe { transom_mpi_bind_handles(find_variable) };
        }
        abi
    }))
}

/// The address of one of the MPI's variables, or null. The program may hold the copy that counts.
///
/// # Safety
/// `name` is terminated.
pub unsafe extern "C" fn find_variable(name: *const c_char) -> *mut c_void {
    let name = CStr::from_ptr(name);
    symbol(libc::RTLD_DEFAULT, name).or_else(|| in_mpi(name)).map_or(null_mut(), NonNull::as_ptr)
}

/// The definition of a function that the object with this crate in it hides, or would hide.
pub fn find(name: &CStr) -> Option<Address> {
    symbol(libc::RTLD_NEXT, name).or_else(|| in_mpi(name)).or_else(|| in_any_object(name))
}

/// The definition that follows this crate's object in the global scope.
pub fn find_next(name: &CStr) -> Option<Address> {
    symbol(libc::RTLD_NEXT, name)
}

fn in_mpi(name: &CStr) -> Option<Address> {
    symbol(std::ptr::with_exposed_provenance_mut(LIBRARY.get()?.handle), name)
}

fn in_any_object(name: &CStr) -> Option<Address> {
    let own = object_of(NonNull::from(&LIBRARY).cast())?.base;
    loaded_paths().iter().find_map(|path| {
        let handle = open(path)?;
        let found = symbol(handle, name)
            .filter(|&address| object_of(address).is_some_and(|object| object.base != own));
        if found.is_none() {
            // SAFETY: `open` counted this reference. One that gave an address is kept for good.
            unsafe { libc::dlclose(handle) };
        }
        found
    })
}

fn loaded_paths() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        let path = CStr::from_ptr((*info).dlpi_name);
        if !path.is_empty() {
            (*all.cast::<Vec<CString>>()).push(path.into());
        }
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: `note` gets the vector that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

/// Opens an object only if it is loaded already.
fn open(path: &CStr) -> Option<*mut c_void> {
    // SAFETY: the path is terminated, and no constructor runs since nothing is loaded.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!handle.is_null()).then_some(handle)
}

fn symbol(handle: *mut c_void, name: &CStr) -> Option<Address> {
    // SAFETY: the name is terminated, and the handle is open or one of the loader's constants.
    let address = NonNull::new(unsafe { libc::dlsym(handle, name.as_ptr()) });
    if address.is_none() {
        // SAFETY: it only clears this thread's message, which the program must not find.
        unsafe { libc::dlerror() };
    }
    address
}

/// A loaded executable or shared library.
pub struct Object {
    /// Where it is mapped, which tells objects apart.
    pub base: *mut c_void,
    /// The file that it was loaded from.
    pub path: &'static CStr,
}

/// The object that holds an address.
pub fn object_of(address: Address) -> Option<Object> {
    // SAFETY: the loader fills the structure in, with a name that lives as long as the object.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address.as_ptr(), &mut info) != 0)
            .then(|| Object { base: info.dli_fbase, path: CStr::from_ptr(info.dli_fname) })
    }
}

/// A function that every MPI of this ABI has, found on first use.
#[doc(hidden)]
pub struct Late {
    terminated_name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Late {
    pub const fn new(terminated_name: &'static str) -> Self {
        Self { terminated_name, address: AtomicPtr::new(null_mut()) }
    }

    #[inline(always)]
    pub fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.resolve() } else { address }
    }

    #[cold]
    fn resolve(&self) -> *mut c_void {
        let name = CStr::from_bytes_until_nul(self.terminated_name.as_bytes());
        let name = name.expect("the name is terminated");
        attach();
        let address = find(name).unwrap_or_else(|| panic!("the MPI library has no {name:?}"));
        self.address.store(address.as_ptr(), Relaxed);
        address.as_ptr()
    }
}
