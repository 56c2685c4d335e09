//! FFmpeg's libraries, found and loaded at run time.
//!
//! Only the first fields of FFmpeg's structs are declared. They are the same in all [`VERSIONS`], and all others are
//! read and set by name.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

use crate::error::{Error, Result, bail, error};

/// The major versions of libavcodec in FFmpeg 4 to 9.
const VERSIONS: RangeInclusive<c_uint> = 58..=63;
/// The number of zero bytes that must follow any buffer that a decoder reads.
pub(super) const PADDING: usize = 64;

pub(super) const AGAIN: c_int = -libc::EAGAIN;
pub(super) const OUT_OF_MEMORY: c_int = -libc::ENOMEM;
pub(super) const END: c_int = -c_int::from_le_bytes(*b"EOF ");

type ListFolders = dyn Fn() -> Result<Vec<PathBuf>> + Send + Sync;

static FOLDERS: OnceLock<Box<ListFolders>> = OnceLock::new();

/// Sets a function that lists folders to search for FFmpeg's libraries, before the system's folders.
///
/// The function is called when video is first needed. Only the first function that is set is used.
///
/// ```
/// sheaf::find_ffmpeg_in(|| vec!["/opt/ffmpeg/lib".into()]);
/// ```
pub fn find_ffmpeg_in(folders: fn() -> Vec<PathBuf>) {
    FOLDERS.get_or_init(|| Box::new(move || Ok(folders())));
}

/// For the binding, whose search Ctrl-C may interrupt.
#[doc(hidden)]
pub fn try_find_ffmpeg_in(folders: fn() -> Result<Vec<PathBuf>>) {
    FOLDERS.get_or_init(|| Box::new(folders));
}

/// The start of `AVCodecParameters`.
#[repr(C)]
pub(super) struct Parameters {
    pub codec_type: c_int,
    pub codec_id: c_int,
    pub codec_tag: u32,
    pub extradata: *mut u8,
    pub extradata_size: c_int,
}

/// The start of `AVCodec`.
#[repr(C)]
pub(super) struct CodecInfo {
    pub name: *const c_char,
    pub long_name: *const c_char,
    pub codec_type: c_int,
    pub id: c_int,
}

/// The start of `AVPacket`.
#[repr(C)]
pub(super) struct Packet {
    pub buffer: *mut c_void,
    pub pts: i64,
    pub dts: i64,
    pub data: *mut u8,
    pub size: c_int,
    pub stream_index: c_int,
    pub flags: c_int,
    pub side_data: *mut c_void,
    pub side_data_count: c_int,
    pub duration: i64,
    pub position: i64,
}

/// The start of `AVFrame`.
#[repr(C)]
pub(super) struct RawFrame {
    pub data: [*const u8; 8],
    pub linesize: [c_int; 8],
    pub extended_data: *mut c_void,
    pub width: c_int,
    pub height: c_int,
    pub nb_samples: c_int,
    pub format: c_int,
    /// Fields that differ between versions, and padding.
    pub between: [c_int; 4],
    pub pts: i64,
}

/// Declares a struct with the functions of a library and of its dependencies.
macro_rules! functions {
    ($(#[$doc:meta])* $library:ident; $($name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        $(#[$doc])*
        pub(super) struct $library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
            _library: libloading::Library,
        }

        impl $library {
            fn new(library: libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the functions' signatures, and the library is kept beside them.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)+ _library: library }) }
            }
        }
    };
}
pub(super) use functions;

functions! {
    /// The functions of libavcodec.
    Ffmpeg;
    avcodec_version() -> c_uint;
    avcodec_find_decoder_by_name(*const c_char) -> *const CodecInfo;
    avcodec_alloc_context3(*const CodecInfo) -> *mut c_void;
    avcodec_free_context(*mut *mut c_void);
    avcodec_parameters_alloc() -> *mut Parameters;
    avcodec_parameters_free(*mut *mut Parameters);
    avcodec_parameters_to_context(*mut c_void, *const Parameters) -> c_int;
    avcodec_open2(*mut c_void, *const CodecInfo, *mut c_void) -> c_int;
    avcodec_send_packet(*mut c_void, *const Packet) -> c_int;
    avcodec_receive_frame(*mut c_void, *mut RawFrame) -> c_int;
    avcodec_flush_buffers(*mut c_void);
    av_packet_alloc() -> *mut Packet;
    av_packet_free(*mut *mut Packet);
    av_frame_alloc() -> *mut RawFrame;
    av_frame_free(*mut *mut RawFrame);
    av_mallocz(usize) -> *mut u8;
    av_opt_set(*mut c_void, *const c_char, *const c_char, c_int) -> c_int;
    av_opt_get_int(*mut c_void, *const c_char, c_int, *mut i64) -> c_int;
    av_get_pix_fmt_name(c_int) -> *const c_char;
    av_strerror(c_int, *mut c_char, usize) -> c_int;
}

impl Ffmpeg {
    /// The library, which stays loaded. A failed search is retried, since FFmpeg may have been installed meanwhile.
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Ffmpeg> = OnceLock::new();
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        // SAFETY: the function has no arguments.
        let version = |loaded: &Self| unsafe { (loaded.avcodec_version)() };
        let found = load("libavcodec", VERSIONS, Self::new, version, "video frames need FFmpeg 4 to 9")?;
        Ok(LOADED.get_or_init(|| found))
    }

    /// The error for one of FFmpeg's codes.
    pub fn failure(&self, code: c_int) -> Error {
        if code == OUT_OF_MEMORY {
            return error!(Memory, "the memory to decode it cannot be allocated");
        }
        let mut text = [0u8; 128];
        // SAFETY: it writes at most that many bytes.
        unsafe { (self.av_strerror)(code, text.as_mut_ptr().cast(), text.len()) };
        let words = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().to_lowercase();
        error!(Damaged, "it is damaged: {words}")
    }
}

/// The first library called `name` that has one of these major versions. `need` starts the error if there is none.
pub(super) fn load<T>(
    name: &str,
    versions: RangeInclusive<c_uint>,
    bind: fn(Library) -> Result<T, libloading::Error>,
    version: fn(&T) -> c_uint,
    need: &str,
) -> Result<T> {
    let mut failures = String::new();
    for path in candidates(name, versions.clone())? {
        // SAFETY: FFmpeg's initialisers have no preconditions.
        let cause = match unsafe { Library::new(&path) }.and_then(bind) {
            Ok(found) if versions.contains(&(version(&found) >> 16)) => return Ok(found),
            Ok(found) => format!("it is {name} {}", version(&found) >> 16),
            Err(cause) => std::error::Error::source(&cause).map_or_else(|| cause.to_string(), ToString::to_string),
        };
        if path.is_absolute() {
            failures += &format!(" ({}: {cause})", path.display());
        }
    }
    bail!(
        Io,
        "{need}, and none was found{failures}: run pip install \"arrow-sheaf[video]\", \
         which brings the av package, or install the system's ffmpeg"
    )
}

/// The libraries in the given folders, then the names that the system's loader may know.
fn candidates(name: &str, versions: RangeInclusive<c_uint>) -> Result<Vec<PathBuf>> {
    let is_library = |path: &PathBuf| {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        file.starts_with(name) && file.contains(std::env::consts::DLL_SUFFIX)
    };
    let folders = FOLDERS.get().map(|list| list()).transpose()?.unwrap_or_default();
    let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_library).collect();
    paths.extend(versions.rev().map(|version| match cfg!(target_os = "macos") {
        true => PathBuf::from(format!("{name}.{version}.dylib")),
        false => PathBuf::from(format!("{name}.so.{version}")),
    }));
    Ok(paths)
}
