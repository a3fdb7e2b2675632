//! Where in the program a call was made: the first frame on the stack that is not the library's.
//!
//! Unwinding takes microseconds, so it is done once for each chain of calls. A later call has the
//! same chain if it has the same stack pointer and the same return addresses in the same slots.

use crate::kernel::racing_read;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

const MOST_FRAMES: usize = 64;

/// A place in the program. Its number means something only in this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Site(pub u32);

struct Chain {
    /// The address of each stack slot, and the return address in it, innermost first.
    slots: Box<[(usize, usize)]>,
    site: Site,
}

thread_local! {
    /// By stack pointer.
    static CHAINS: RefCell<FxHashMap<usize, Vec<Chain>>> = RefCell::default();
}

struct Sites {
    texts: Vec<String>,
    /// By return address; `None` for one in the library.
    resolved: FxHashMap<usize, Option<Site>>,
}

fn sites() -> MutexGuard<'static, Sites> {
    static SITES: LazyLock<Mutex<Sites>> = LazyLock::new(|| {
        Mutex::new(Sites { texts: vec![Site::UNKNOWN_TEXT.into()], resolved: Default::default() })
    });
    SITES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Site {
    const UNKNOWN: Self = Self(0);
    const UNKNOWN_TEXT: &str = "an unknown place";

    /// The program's call that this thread is in.
    #[inline(never)]
    pub fn here() -> Self {
        let marker = 0_u8;
        let stack = std::ptr::from_ref(std::hint::black_box(&marker)).addr();
        let find = |chains: &RefCell<FxHashMap<usize, Vec<Chain>>>| {
            let mut chains = chains.borrow_mut();
            let chains = chains.entry(stack).or_default();
            match chains.iter().find(|chain| chain.is_current()) {
                Some(chain) => chain.site,
                None => {
                    let chain = Chain::above(stack);
                    let site = chain.site;
                    // Some processors keep return addresses elsewhere, and so unwind every time.
                    chains.extend(chain.is_current().then_some(chain));
                    site
                }
            }
        };
        CHAINS.try_with(find).unwrap_or(Self::UNKNOWN)
    }

    pub fn text(self) -> String {
        sites().texts[self.0 as usize].clone()
    }

    /// Its line in a list that tells other processes what its number stands for.
    pub fn entry(self) -> String {
        format!("{} {}\n", self.0, self.text())
    }

    /// Its text in another process's list.
    pub fn text_in(self, list: &[u8]) -> String {
        let (list, prefix) = (String::from_utf8_lossy(list), format!("{} ", self.0));
        list.lines()
            .find_map(|line| line.strip_prefix(&prefix))
            .unwrap_or(Self::UNKNOWN_TEXT)
            .into()
    }
}

impl Chain {
    #[cold]
    fn above(stack: usize) -> Self {
        let mut slots = Vec::new();
        backtrace::trace(|frame| {
            if frame.sp().addr() > stack {
                slots
                    .push((frame.sp().expose_provenance() - size_of::<usize>(), frame.ip().addr()));
            }
            slots.len() < MOST_FRAMES
        });
        let mut sites = sites();
        let found = slots.iter().enumerate().find_map(|(depth, &(_, address))| {
            sites.resolve(address).map(|site| (depth + 1, site))
        });
        let (depth, site) = found.unwrap_or((slots.len(), Site::UNKNOWN));
        Self { slots: slots[..depth].into(), site }
    }

    #[inline]
    fn is_current(&self) -> bool {
        self.slots.iter().all(|&(slot, address)| {
            // SAFETY: the slot lay in this thread's stack, above the stack pointer that it has now.
            unsafe { racing_read(std::ptr::with_exposed_provenance::<usize>(slot)) == address }
        })
    }
}

impl Sites {
    fn resolve(&mut self, address: usize) -> Option<Site> {
        let Self { texts, resolved } = self;
        *resolved.entry(address).or_insert_with(|| {
            texts.push(describe(address)?);
            Some(Site(texts.len() as u32 - 1))
        })
    }
}

/// The file and line of a return address, or else its function and offset. `None` in the library.
fn describe(address: usize) -> Option<String> {
    let (object, base) = object_of(address);
    if ["libtransom", "libmpi"].iter().any(|library| object.starts_with(library)) {
        return None;
    }
    // The call lies before the address that it returns to.
    let offset = format!("{object}+{:#x}", address - 1 - base);
    let (mut text, mut has_symbols) = (None, false);
    // Inlined functions come innermost first.
    backtrace::resolve(address as *mut c_void, |symbol| {
        has_symbols = true;
        let name = symbol.name().map(|name| format!("{name:#}")).unwrap_or_default();
        let found = match (symbol.filename(), symbol.lineno()) {
            (Some(file), Some(line)) => {
                (!is_library_file(file)).then(|| format!("{}:{line}", file.display()))
            }
            _ => (!is_library_function(&name)).then(|| format!("{offset} in {name}")),
        };
        text = text.take().or(found);
    });
    text.or((!has_symbols).then_some(offset))
}

/// The name of the executable or shared object that holds `address`, and where it is loaded.
fn object_of(address: usize) -> (String, usize) {
    // SAFETY: zeros are a `Dl_info`, and a name that `dladdr` gives is terminated.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address as *const c_void, &mut found) == 0 || found.dli_fname.is_null() {
            return (String::new(), 0);
        }
        let path = CStr::from_ptr(found.dli_fname).to_string_lossy();
        (path.rsplit('/').next().unwrap_or_default().into(), found.dli_fbase.addr())
    }
}

/// Transom's crates lie side by side, both in its repository and in a registry's cache.
fn is_library_file(file: &Path) -> bool {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    let is_transom = root.and_then(|root| file.strip_prefix(root).ok()).is_some_and(|relative| {
        let first = relative.iter().next().unwrap_or_default().to_string_lossy();
        let is_crate =
            matches!(&*first, "src" | "window" | "interop") || first.starts_with("transom-");
        is_crate && relative.iter().any(|part| part == "src")
    });
    is_transom || file.starts_with("/rustc") || file.iter().any(|part| part == "rustlib")
}

fn is_library_function(name: &str) -> bool {
    const CRATES: [&str; 6] =
        ["transom::", "transom_window::", "transom_shmem::", "core::", "alloc::", "std::"];
    name.split(['<', ' ']).any(|path| CRATES.iter().any(|prefix| path.starts_with(prefix)))
}
