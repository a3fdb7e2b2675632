//! `transom preload`: runs one rank of an MPI job with the preload library that fits its MPI.

use std::convert::Infallible;
use std::env;
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::ValueEnum;

const LIBRARY: &str = "libtransom_mpi.so";
const HEAP: &str = "libtransom_heap.so";

/// Run an MPI program with Transom's one-sided communication
///
/// Put it between the launcher and the program: mpiexec -n 4 transom preload ./program
#[derive(clap::Args)]
pub struct Args {
    /// The program's MPI, if its libraries and its launcher do not tell
    #[arg(long, ignore_case = true)]
    mpi: Option<Mpi>,
    /// Put the program's heap and static variables into shared memory, so that windows over them are direct
    #[arg(long)]
    share_heap: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_names = ["PROGRAM", "ARGS"], num_args = 1..)]
    command: Vec<OsString>,
}

/// A binary interface of MPI. Each has its own build of the library, in a directory of this name.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Mpi {
    /// MPICH and its derivatives, such as Intel MPI
    #[value(alias = "intel")]
    Mpich,
    /// Open MPI
    #[value(alias = "open-mpi")]
    Openmpi,
    /// The standard ABI of MPI 5
    #[value(alias = "abi")]
    Standard,
}

impl Mpi {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The MPI of a line that `ldd` prints.
    fn of_library(line: &str) -> Option<Self> {
        let (name, version) =
            line.split_whitespace().next()?.rsplit('/').next()?.split_once(".so")?;
        match (name, version) {
            ("libmpi_abi", _) => Some(Self::Standard),
            ("libmpi", ".40") => Some(Self::Openmpi),
            ("libmpi" | "libmpich", ".12") => Some(Self::Mpich),
            _ => None,
        }
    }

    /// For a program that loads its MPI later, as Python does, or that a script starts.
    fn of_environment() -> Option<Self> {
        let has = |name| env::var_os(name).is_some();
        match env::var("MPI4PY_MPIABI").unwrap_or_default().to_lowercase().as_str() {
            "mpiabi" => Some(Self::Standard),
            _ if has("OMPI_COMM_WORLD_SIZE") => Some(Self::Openmpi),
            // Slurm sets `PMI_RANK` for any MPI, and only Hydra this one.
            _ if has("MPI_LOCALNRANKS") => Some(Self::Mpich),
            "mpich" | "impi" => Some(Self::Mpich),
            "openmpi" => Some(Self::Openmpi),
            _ => None,
        }
    }
}

/// Returns only if the program could not be started.
pub fn run(Args { mpi, share_heap, command }: Args) -> Result<Infallible, Box<dyn Error>> {
    let program = find_program(&command[0])?;
    let linked = linked_libraries(&program);
    let executable = env::current_exe()?;
    let bin = executable.parent().ok_or("the command is in no directory")?;
    let prefix = bin.parent().unwrap_or(bin);
    // The second place is that of a build tree.
    let library_for = |mpi: Mpi| {
        let places = [prefix.join("lib/transom"), prefix.into()];
        places
            .into_iter()
            .map(|place| place.join(mpi.name()).join(LIBRARY))
            .find(|path| path.exists())
    };
    let only_installed = || {
        let mut installed = Mpi::value_variants().iter().filter(|&&mpi| library_for(mpi).is_some());
        installed.next().copied().filter(|_| installed.next().is_none())
    };
    let mpi = mpi
        .or_else(|| linked.lines().find_map(Mpi::of_library))
        .or_else(Mpi::of_environment)
        .or_else(only_installed)
        .ok_or_else(|| {
            format!(
                "cannot tell which MPI {} uses: start it with mpiexec, or give --mpi",
                program.display()
            )
        })?;
    let library = library_for(mpi).ok_or_else(|| {
        format!(
            "there is no {LIBRARY} for {}: run `MPICC=/path/to/mpicc interop/install {}`",
            mpi.name(),
            prefix.display()
        )
    })?;
    let mut libraries = vec![library];
    if share_heap {
        let heap = [prefix.join("lib"), bin.into()].map(|place| place.join(HEAP));
        let missing = || format!("there is no {HEAP}: run `interop/install {}`", prefix.display());
        libraries.insert(0, heap.into_iter().find(|path| path.exists()).ok_or_else(missing)?);
    }
    libraries.splice(0..0, linked.lines().find_map(address_sanitizer));
    let error = Command::new(&program)
        .arg0(&command[0])
        .args(&command[1..])
        .env("LD_PRELOAD", preload_list(&libraries)?)
        .exec();
    Err(format!("cannot run {}: {error}", program.display()).into())
}

/// What `ldd` prints, which is nothing for a script.
fn linked_libraries(program: &Path) -> String {
    let mut ldd = Command::new("ldd");
    let listed = ldd.arg(program).env_remove("LD_PRELOAD").stdin(Stdio::null()).output();
    listed.map(|listed| String::from_utf8_lossy(&listed.stdout).into()).unwrap_or_default()
}

/// The library of a line that `ldd` prints, if it is the one that refuses to run unless it is first.
fn address_sanitizer(line: &str) -> Option<PathBuf> {
    let name = line.split_whitespace().next()?;
    ["libasan.so", "libclang_rt.asan"]
        .iter()
        .any(|start| name.starts_with(start))
        .then(|| name.into())
}

/// What is preloaded already stays in front, where a profiler has to be.
fn preload_list(libraries: &[PathBuf]) -> Result<OsString, String> {
    let mut list = env::var_os("LD_PRELOAD").unwrap_or_default();
    for library in libraries {
        if library.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
            let path = library.display();
            return Err(format!(
                "{path} cannot be preloaded, since it has a space or a colon in it"
            ));
        }
        if !list.is_empty() {
            list.push(":");
        }
        list.push(library);
    }
    Ok(list)
}

fn find_program(name: &OsStr) -> Result<PathBuf, String> {
    let is_executable = |path: &PathBuf| {
        path.is_file() && nix::unistd::access(path, nix::unistd::AccessFlags::X_OK).is_ok()
    };
    if name.as_bytes().contains(&b'/') {
        let found = std::fs::metadata(name).map(|_| name.into());
        return found.map_err(|cause| format!("cannot run {}: {cause}", name.display()));
    }
    // MPI's launchers look in the working directory too.
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain([".".into()])
        .map(|place| place.join(name))
        .find(is_executable)
        .ok_or_else(|| format!("cannot run {}: there is no such program", name.display()))
}
