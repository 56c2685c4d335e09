//! FFmpeg's libavcodec, found and loaded at run time.
//!
//! Only the first fields of its structs are named. They are the same in every version of [`VERSIONS`], and all else is
//! read and set by name.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;

use crate::error::{Result, bail};

/// The major versions of libavcodec in FFmpeg 4 to 9.
const VERSIONS: RangeInclusive<c_uint> = 58..=63;
/// The zeros that must follow any bytes which a decoder reads.
pub(super) const PADDING: usize = 64;

type ListFolders = dyn Fn() -> Result<Vec<PathBuf>> + Send + Sync;

static FOLDERS: OnceLock<Box<ListFolders>> = OnceLock::new();
static LOADED: OnceLock<Ffmpeg> = OnceLock::new();

/// Gives the function that lists folders in which to look for libavcodec, before the system's own.
///
/// It is called when video is first needed. Only the first function that is given counts.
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

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        /// The functions of libavcodec, and of the libavutil that it brings with it.
        pub(super) struct Ffmpeg {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
            _library: Library,
        }

        impl Ffmpeg {
            fn new(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the functions' signatures, and the library is kept beside them.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)+ _library: library }) }
            }
        }
    };
}

functions! {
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
    /// The library, which stays loaded. After a failure it is looked for again, since it may have been installed.
    pub fn get() -> Result<&'static Self> {
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        let mut refusals = String::new();
        for path in candidates()? {
            match Self::load(&path) {
                Ok(found) => return Ok(LOADED.get_or_init(|| found)),
                Err(cause) if path.is_absolute() => refusals += &format!(" ({}: {cause})", path.display()),
                Err(_) => {}
            }
        }
        bail!(
            Io,
            "video frames need FFmpeg 4 to 9, and none was found{refusals}: run pip install \"arrow-sheaf[video]\", \
             which brings the av package, or install the system's ffmpeg"
        )
    }

    fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: FFmpeg's initialisers have no conditions.
        let loaded = unsafe { Library::new(path) }.and_then(Self::new).map_err(|cause| {
            std::error::Error::source(&cause).map_or_else(|| cause.to_string(), ToString::to_string)
        })?;
        // SAFETY: it takes nothing.
        match unsafe { (loaded.avcodec_version)() } >> 16 {
            version if VERSIONS.contains(&version) => Ok(loaded),
            version => Err(format!("it is libavcodec {version}")),
        }
    }

    /// The words for an error code.
    pub fn describe(&self, code: c_int) -> String {
        let mut text = [0u8; 128];
        // SAFETY: it writes at most that many bytes.
        unsafe { (self.av_strerror)(code, text.as_mut_ptr().cast(), text.len()) };
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().to_lowercase()
    }
}

/// The libraries in the given folders, then the names that the system's loader may know.
fn candidates() -> Result<Vec<PathBuf>> {
    let is_avcodec = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("libavcodec") && name.contains(std::env::consts::DLL_SUFFIX)
    };
    let folders = FOLDERS.get().map(|list| list()).transpose()?.unwrap_or_default();
    let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_avcodec).collect();
    paths.extend(VERSIONS.rev().map(|version| match cfg!(target_os = "macos") {
        true => PathBuf::from(format!("libavcodec.{version}.dylib")),
        false => PathBuf::from(format!("libavcodec.so.{version}")),
    }));
    Ok(paths)
}
