//! Where a call of an exported symbol goes: to its replacement, to a profiler first, or past this
//! library.

use crate::failure::say;
use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::Once;
use transom_mpi_host::library::{self, Abi, Address};

/// The function that serves `symbol`. `substitute` stands in if an MPI of another ABI lacks it.
#[cold]
pub(crate) fn choose(
    symbol: &CStr,
    replacement: *mut c_void,
    substitute: *mut c_void,
) -> *mut c_void {
    let past = || library::find(symbol).map_or(substitute, Address::as_ptr);
    match library::attach() {
        Some(Abi::BUILT) => profiler_of(symbol).map_or(replacement, Address::as_ptr),
        Some(abi) => {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| warn_of(abi));
            past()
        }
        // A serial program may bring stubs of its own.
        None => past(),
    }
}

fn warn_of(abi: Abi) {
    // This MPI cannot be asked for the rank, but its launcher tells.
    const RANKS: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];
    if RANKS.iter().find_map(std::env::var_os).is_none_or(|rank| rank == "0") {
        say(format_args!(
            "wrong MPI: this libtransom_mpi.so was built for {}, but the program uses {}, which \
             keeps every window; preload a build that was made with the program's mpicc",
            Abi::BUILT.name(),
            abi.name()
        ));
    }
}

/// A later library's wrapper of `symbol`, if that leads back here through the profiling name. One
/// that looks the next definition up would take Transom's windows to the host.
fn profiler_of(symbol: &CStr) -> Option<Address> {
    let name = symbol.to_str().ok()?;
    let prefix = match name.get(..4)? {
        "MPI_" | "MPIX" => 'P',
        "mpi_" => 'p',
        _ => return None,
    };
    let twin = CString::new(format!("{prefix}{name}")).ok()?;
    let wrapper = library::find_next(symbol)?;
    let base = |address| library::object_of(address).map(|object| object.base);
    let is_mpi = library::find_next(&twin).and_then(base) == base(wrapper);
    (!is_mpi && imports(wrapper, &twin)).then_some(wrapper)
}

/// Whether the object that holds `address` has `name` among its dynamic symbols.
fn imports(address: Address, name: &CStr) -> bool {
    /// The start of the loader's `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        bias: usize,
        name: usize,
        dynamic: *const [usize; 2],
    }
    const RTLD_DL_LINKMAP: c_int = 2;
    const DT_NULL: usize = 0;
    const DT_STRTAB: usize = 5;
    const DT_STRSZ: usize = 10;
    // SAFETY: the map is the loader's, its dynamic section ends with `DT_NULL`, and the string
    // table that this names is mapped for as long as the object is.
    unsafe {
        let (mut info, mut map) = (std::mem::zeroed(), std::ptr::null_mut());
        if libc::dladdr1(address.as_ptr(), &mut info, &mut map, RTLD_DL_LINKMAP) == 0 {
            return false;
        }
        let map = &*map.cast::<LinkMap>();
        let value = |tag| {
            let entries = (0..).map(|index| *map.dynamic.add(index));
            entries.take_while(|entry| entry[0] != DT_NULL).find(|entry| entry[0] == tag)
        };
        let (Some([_, table]), Some([_, len])) = (value(DT_STRTAB), value(DT_STRSZ)) else {
            return false;
        };
        // The loader has relocated the entry on most architectures.
        let table = if table < map.bias { table + map.bias } else { table };
        let names = std::slice::from_raw_parts(table as *const u8, len);
        names.split(|&byte| byte == 0).any(|other| other == name.to_bytes())
    }
}
