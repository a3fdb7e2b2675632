//! One reliable datagram endpoint, with the modes that its provider asks for.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::{env, io, mem, ptr};

use crate::sys::*;

/// Every mode of registration that this host can work in.
const REGISTRATION_MODES: u32 =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
/// `FI_MR_BASIC`, the one way to make a provider use virtual addresses and keys of its own.
const BASIC_MODE: u32 = 1;
/// The most completions that are read at once.
const BATCH: usize = 16;

/// Choices that libfabric's variables do not cover.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Registers local buffers, addresses memory by virtual address and lets the provider choose
    /// keys, as RDMA hardware demands, even on a provider that does not. It is for tests.
    pub hardware_modes: bool,
}

/// Turns one of libfabric's return values into an error that names the call.
pub(crate) fn check(call: &str, code: isize) -> io::Result<()> {
    if code >= 0 {
        return Ok(());
    }
    // SAFETY: `fi_strerror` gives a static string for any number.
    let text = unsafe { CStr::from_ptr(fi_strerror(-code as c_int)) };
    Err(io::Error::other(format!("libfabric's {call} failed: {}", text.to_string_lossy())))
}

/// Like [`check`], for a call that starts an operation. False means "try again later".
pub(crate) fn started(call: &str, code: isize) -> io::Result<bool> {
    if code == -(FI_EAGAIN as isize) { Ok(false) } else { check(call, code).map(|()| true) }
}

/// One of libfabric's objects, all of which begin with a `fid`. Dropping it closes it.
pub(crate) struct Object<T>(pub *mut T);

impl<T> Object<T> {
    fn open(call: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> io::Result<Self> {
        let mut object = ptr::null_mut();
        check(call, open(&mut object) as isize).map(|()| Self(object))
    }

    fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    fn close(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the object is open, and is forgotten here.
            unsafe { fi_close(mem::replace(&mut self.0, ptr::null_mut()).cast()) };
        }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// A list from `fi_getinfo`, or hints for it.
struct Info(*mut fi_info);

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: libfabric allocated the list, and this is its only owner.
        unsafe { fi_freeinfo(self.0) };
    }
}

/// Registered memory. It must be dropped before its endpoint.
pub(crate) struct Region(Object<fid_mr>);

impl Region {
    pub fn key(&self) -> u64 {
        // SAFETY: the region is open.
        unsafe { fi_mr_key(self.0.0) }
    }

    /// What a data call takes along with a buffer that may be registered.
    pub fn descriptor(region: &Option<Self>) -> *mut c_void {
        // SAFETY: the region is open.
        region.as_ref().map_or(ptr::null_mut(), |region| unsafe { fi_mr_desc(region.0.0) })
    }
}

/// The end of an operation: its context, and the length received or the reason why it failed.
pub(crate) type Event = (*mut c_void, io::Result<usize>);

/// The fields are closed in this order.
pub(crate) struct Endpoint {
    pub handle: Object<fid_ep>,
    addresses: Object<fid_av>,
    completions: Object<fid_cq>,
    domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    /// Some providers keep pointers into it.
    _info: Info,
    modes: u32,
    key_mask: u64,
    can_wait: bool,
    pub provider: String,
    pub inject_size: usize,
    pub longest_transfer: usize,
    /// Each rank's address, once [`insert`](Self::insert) has been told.
    pub peers: Vec<fi_addr_t>,
}

/// The best endpoint that has messages, and RMA with delivery completion.
fn choose(options: &Options, longest_message: usize) -> io::Result<Info> {
    // SAFETY: `fi_allocinfo` gives zeroed attributes of every kind, and `fi_getinfo` a list whose
    // entries have them all.
    unsafe {
        let hints = Info(fi_allocinfo());
        let wanted = hints.0.as_mut().ok_or(io::ErrorKind::OutOfMemory)?;
        wanted.caps = u64::from(FI_MSG | FI_RMA);
        // A provider for one node is used only by name.
        if env::var_os("FI_PROVIDER").is_none() {
            wanted.caps |= FI_REMOTE_COMM;
        }
        wanted.mode = FI_CONTEXT | FI_CONTEXT2;
        (*wanted.ep_attr).type_ = FI_EP_RDM;
        (*wanted.ep_attr).max_msg_size = longest_message;
        (*wanted.tx_attr).op_flags = FI_DELIVERY_COMPLETE.into();
        (*wanted.domain_attr).threading = FI_THREAD_DOMAIN;
        (*wanted.domain_attr).resource_mgmt = FI_RM_ENABLED;
        (*wanted.domain_attr).mr_mode =
            if options.hardware_modes { BASIC_MODE } else { REGISTRATION_MODES } as c_int;
        let mut found = ptr::null_mut();
        match fi_getinfo(TRANSOM_API_VERSION, ptr::null(), ptr::null(), 0, hints.0, &mut found) {
            code if code == -(FI_ENODATA as c_int) => Err(io::Error::other(format!(
                "libfabric has no provider with reliable datagrams and RMA{}: see `fi_info -t FI_EP_RDM`",
                env::var("FI_PROVIDER")
                    .map(|name| format!(" for FI_PROVIDER={name}"))
                    .unwrap_or_default()
            ))),
            code => check("fi_getinfo", code as isize).map(|()| Info(found)),
        }
    }
}

impl Endpoint {
    pub fn open(options: &Options, longest_message: usize) -> io::Result<Self> {
        let chosen = choose(options, longest_message)?;
        let context = ptr::null_mut();
        // SAFETY: each call gets objects that were opened above it, and attributes that are either
        // the provider's own or zeroed.
        unsafe {
            let info = &mut *chosen.0;
            // Only writes ask for delivery completion, which costs an answer.
            (*info.tx_attr).op_flags = 0;
            let mut modes = (*info.domain_attr).mr_mode as u32;
            if modes & BASIC_MODE != 0 {
                modes = REGISTRATION_MODES & !FI_MR_ENDPOINT;
            }
            let fabric =
                Object::open("fi_fabric", |out| fi_fabric(info.fabric_attr, out, context))?;
            let domain = Object::open("fi_domain", |out| fi_domain(fabric.0, info, out, context))?;
            let size = (*info.tx_attr).size + (*info.rx_attr).size;
            let open_queue = |wait_obj| {
                let format = FI_CQ_FORMAT_MSG;
                let mut attributes = fi_cq_attr { size, format, wait_obj, ..Default::default() };
                Object::open("fi_cq_open", |out| {
                    fi_cq_open(domain.0, &mut attributes, out, context)
                })
            };
            let waitable = open_queue(FI_WAIT_FD);
            let can_wait = waitable.is_ok();
            let completions = waitable.or_else(|_| open_queue(FI_WAIT_NONE))?;
            let mut table = fi_av_attr { type_: FI_AV_TABLE, ..Default::default() };
            let addresses =
                Object::open("fi_av_open", |out| fi_av_open(domain.0, &mut table, out, context))?;
            let handle =
                Object::open("fi_endpoint", |out| fi_endpoint(domain.0, info, out, context))?;
            check("fi_ep_bind", fi_ep_bind(handle.0, addresses.fid(), 0) as isize)?;
            let both_ways = (FI_SEND | FI_RECV).into();
            check("fi_ep_bind", fi_ep_bind(handle.0, completions.fid(), both_ways) as isize)?;
            check("fi_enable", fi_enable(handle.0) as isize)?;
            Ok(Self {
                handle,
                addresses,
                completions,
                domain,
                fabric,
                modes,
                key_mask: u64::MAX >> (64 - 8 * (*info.domain_attr).mr_key_size.clamp(1, 8)),
                can_wait,
                provider: CStr::from_ptr((*info.fabric_attr).prov_name).to_string_lossy().into(),
                inject_size: (*info.tx_attr).inject_size,
                longest_transfer: (*info.ep_attr).max_msg_size,
                peers: Vec::new(),
                _info: chosen,
            })
        }
    }

    /// What the other ranks need to reach this endpoint.
    pub fn address(&self) -> io::Result<Vec<u8>> {
        let mut address = vec![0u8; 256];
        let mut len = address.len();
        // SAFETY: the buffer has `len` bytes.
        let code = unsafe { fi_getname(self.handle.fid(), address.as_mut_ptr().cast(), &mut len) };
        address.truncate(len);
        check("fi_getname", code as isize).map(|()| address)
    }

    /// Adds the next rank's address.
    pub fn insert(&mut self, address: &[u8]) -> io::Result<()> {
        // The provider reads as much as its format has, or up to a zero byte.
        let mut padded = [0 as c_char; 257];
        padded.iter_mut().zip(address).take(256).for_each(|(to, &from)| *to = from as c_char);
        let (table, mut peer) = (self.addresses.0, 0);
        // SAFETY: the buffer is longer than any address.
        match unsafe {
            fi_av_insert(table, padded.as_ptr().cast(), 1, &mut peer, 0, ptr::null_mut())
        } {
            1 => self.peers.push(peer),
            _ => return Err(io::Error::other("libfabric refused its address")),
        }
        Ok(())
    }

    /// Whether RMA names memory by its virtual address, and not by the offset into its region.
    pub fn uses_virtual_addresses(&self) -> bool {
        self.modes & FI_MR_VIRT_ADDR != 0
    }

    /// Registers a buffer of this rank's own operations, if the provider needs that.
    ///
    /// # Safety
    /// As for [`register`](Self::register).
    pub unsafe fn register_local(
        &self,
        base: *const u8,
        len: usize,
        access: u32,
    ) -> io::Result<Option<Region>> {
        (self.modes & FI_MR_LOCAL != 0).then(|| self.register(base, len, access)).transpose()
    }

    /// The key is random unless the provider chooses it.
    ///
    /// # Safety
    /// The range stays mapped until the region is dropped.
    pub unsafe fn register(&self, base: *const u8, len: usize, access: u32) -> io::Result<Region> {
        let mut region = ptr::null_mut();
        loop {
            let (domain, key) = (self.domain.0, getrandom::u64()? & self.key_mask);
            let context = ptr::null_mut();
            match fi_mr_reg(
                domain,
                base.cast(),
                len,
                access.into(),
                0,
                key,
                0,
                &mut region,
                context,
            ) {
                code if code == -(FI_ENOKEY as c_int) && self.modes & FI_MR_PROV_KEY == 0 => {
                    continue;
                }
                code => break check("fi_mr_reg (see ulimit -l)", code as isize)?,
            }
        }
        let region = Object(region);
        if self.modes & FI_MR_ENDPOINT != 0 {
            check("fi_mr_bind", fi_mr_bind(region.0, self.handle.fid(), 0) as isize)?;
            check("fi_mr_enable", fi_mr_enable(region.0) as isize)?;
        }
        Ok(Region(region))
    }

    /// Moves the provider's traffic along, and adds the operations that have ended to `events`.
    pub fn poll(&self, events: &mut Vec<Event>) -> io::Result<()> {
        let mut entries = [const { mem::MaybeUninit::<fi_cq_msg_entry>::uninit() }; BATCH];
        // SAFETY: the queue has this format, and fills as many entries as it says.
        unsafe {
            match fi_cq_read(self.completions.0, entries.as_mut_ptr().cast(), BATCH) {
                code if code == -(FI_EAGAIN as isize) => {}
                code if code == -(FI_EAVAIL as isize) => {
                    // A later library may fill a longer entry than these headers declare.
                    let mut entry = [fi_cq_err_entry::default(); 2];
                    if started(
                        "fi_cq_readerr",
                        fi_cq_readerr(self.completions.0, entry.as_mut_ptr(), 0),
                    )? {
                        let failure =
                            check("operation", -(entry[0].err.unsigned_abs().max(1) as isize));
                        events.push((entry[0].op_context, failure.map(|()| 0)));
                    }
                }
                count => {
                    check("fi_cq_read", count)?;
                    let entries =
                        entries[..count as usize].iter().map(|entry| entry.assume_init_ref());
                    events.extend(entries.map(|entry| (entry.op_context, Ok(entry.len))));
                }
            }
        }
        Ok(())
    }

    /// A descriptor that becomes readable when [`poll`](Self::poll) has work, if there is one.
    pub fn wait_descriptor(&self) -> Option<OwnedFd> {
        let mut number: c_int = -1;
        // SAFETY: a queue with `FI_WAIT_FD` writes a descriptor that is open as long as it is.
        unsafe {
            let is_given = self.can_wait
                && fi_control(self.completions.fid(), TRANSOM_GET_WAIT, (&raw mut number).cast())
                    == 0;
            is_given.then(|| BorrowedFd::borrow_raw(number))?.try_clone_to_owned().ok()
        }
    }

    /// Whether sleeping on that descriptor now would miss nothing.
    pub fn may_sleep(&self) -> bool {
        // SAFETY: the queue belongs to this fabric.
        unsafe { fi_trywait(self.fabric.0, &mut self.completions.fid(), 1) == 0 }
    }

    /// Ends all operations, and closes `regions` in the order that the provider needs: one that is
    /// bound to an endpoint goes first, and any other once no operation can use it.
    pub fn shut_down(mut self, regions: impl Iterator<Item = Region>) {
        if self.modes & FI_MR_ENDPOINT == 0 {
            self.handle.close();
        }
        regions.for_each(drop);
    }
}
