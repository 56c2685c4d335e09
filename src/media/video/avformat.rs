//! FFmpeg's libavformat behind a safe interface: the packets of one file's first video stream.
//!
//! It receives a demuxer's name and a reader of the file's bytes, and all protocols are disabled. So it never probes a
//! format, follows no playlist or reference, and opens nothing.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use super::codec::{Setup, VideoCodec, check_frame_size};
use super::ffmpeg::{END, Ffmpeg, OUT_OF_MEMORY, Packet, Parameters, functions, load};
use super::frame::Colours;
use crate::error::{Error, Result, bail};
use crate::media::Size;
use crate::media::geometry::Orientation;

const BUFFER_BYTES: usize = 32 << 10;
const NO_TIME: i64 = i64::MIN;

type ReadCallback = unsafe extern "C" fn(*mut c_void, *mut u8, c_int) -> c_int;
type SeekCallback = unsafe extern "C" fn(*mut c_void, i64, c_int) -> i64;

/// The start of `AVIOContext`.
#[repr(C)]
pub(super) struct IoContext {
    class: *const c_void,
    buffer: *mut u8,
}

/// The start of `AVFormatContext`.
#[repr(C)]
pub(super) struct FormatContext {
    class_and_formats: [*const c_void; 4],
    io: *mut IoContext,
    flags: c_int,
    stream_count: c_uint,
    streams: *const *mut Stream,
}

/// The start of `AVStream`, since FFmpeg 6.
#[repr(C)]
struct Stream {
    class: *const c_void,
    index: c_int,
    id: c_int,
    parameters: *const StreamParameters,
    private: *mut c_void,
    time_base: [c_int; 2],
    times_and_frames: [i64; 3],
    disposition: c_int,
    discard: c_int,
}

/// The start of `AVCodecParameters`, since FFmpeg 7.
#[repr(C)]
struct StreamParameters {
    codec: Parameters,
    side_data: *const c_void,
    side_data_count: c_int,
}

/// The start of `AVPacketSideData`.
#[repr(C)]
pub(super) struct SideData {
    data: *const u8,
    size: usize,
}

functions! {
    /// The functions of libavformat.
    Avformat;
    avformat_version() -> c_uint;
    avformat_alloc_context() -> *mut FormatContext;
    avformat_open_input(*mut *mut FormatContext, *const c_char, *const c_void, *mut c_void) -> c_int;
    avformat_close_input(*mut *mut FormatContext);
    av_find_input_format(*const c_char) -> *const c_void;
    av_read_frame(*mut FormatContext, *mut Packet) -> c_int;
    avio_alloc_context(*mut u8, c_int, c_int, *mut c_void, ReadCallback, *const c_void, SeekCallback) -> *mut IoContext;
    avio_context_free(*mut *mut IoContext);
    avcodec_alloc_context3(*const c_void) -> *mut c_void;
    avcodec_free_context(*mut *mut c_void);
    avcodec_get_name(c_int) -> *const c_char;
    avcodec_parameters_to_context(*mut c_void, *const Parameters) -> c_int;
    av_packet_alloc() -> *mut Packet;
    av_packet_free(*mut *mut Packet);
    av_packet_unref(*mut Packet);
    av_packet_side_data_get(*const c_void, c_int, c_int) -> *const SideData;
    av_malloc(usize) -> *mut u8;
    av_free(*mut u8);
    av_opt_set(*mut c_void, *const c_char, *const c_char, c_int) -> c_int;
    av_opt_get_int(*mut c_void, *const c_char, c_int, *mut i64) -> c_int;
    av_opt_get_image_size(*mut c_void, *const c_char, c_int, *mut c_int, *mut c_int) -> c_int;
    av_log_get_level() -> c_int;
    av_log_set_level(c_int);
}

impl Avformat {
    fn get() -> Result<&'static Self> {
        const USUAL_LOGGING: c_int = 32;
        const NO_LOGGING: c_int = -8;
        static LOADED: OnceLock<Avformat> = OnceLock::new();
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        // SAFETY: the function has no arguments.
        let version = |loaded: &Self| unsafe { (loaded.avformat_version)() };
        let found = load("libavformat", 61..=63, Self::new, version, "MKV, WebM and AVI files need FFmpeg 7 to 9")?;
        // A demuxer has no log level of its own, and would print what sheaf already reports as an error.
        // SAFETY: these read and write one number.
        unsafe {
            if (found.av_log_get_level)() == USUAL_LOGGING {
                (found.av_log_set_level)(NO_LOGGING);
            }
        }
        Ok(LOADED.get_or_init(|| found))
    }
}

/// The bytes that a demuxer reads.
pub(super) trait Input {
    fn size(&self) -> u64;

    /// Reads from `position`, which is within the file, into the start of `out`. Returns the number of bytes.
    fn read_at(&self, position: u64, out: &mut [u8]) -> Result<usize>;
}

/// The state that is passed to FFmpeg's callbacks.
struct Cursor<'a> {
    input: &'a dyn Input,
    position: u64,
    /// The first read error, saved because a demuxer may mistake it for the end of the file.
    failure: Option<Error>,
}

unsafe extern "C" fn read(cursor: *mut c_void, out: *mut u8, len: c_int) -> c_int {
    // SAFETY: the demuxer that calls this owns the cursor.
    let cursor = unsafe { &mut *cursor.cast::<Cursor>() };
    // At the end of the file FFmpeg still uses the contents of `out`, so it must stay untouched.
    if cursor.position >= cursor.input.size() || cursor.failure.is_some() {
        return END;
    }
    // SAFETY: `out` has room for `len` bytes.
    let out = unsafe {
        out.write_bytes(0, len as usize);
        std::slice::from_raw_parts_mut(out, len as usize)
    };
    match cursor.input.read_at(cursor.position, out) {
        Ok(count) => {
            cursor.position += count as u64;
            count as c_int
        }
        Err(error) => {
            cursor.failure = Some(error);
            END
        }
    }
}

unsafe extern "C" fn seek(cursor: *mut c_void, offset: i64, whence: c_int) -> i64 {
    const ASKS_SIZE: c_int = 0x10000;
    // SAFETY: the demuxer that calls this owns the cursor.
    let cursor = unsafe { &mut *cursor.cast::<Cursor>() };
    match whence {
        ASKS_SIZE => cursor.input.size().cast_signed(),
        libc::SEEK_SET if offset >= 0 => {
            cursor.position = offset.cast_unsigned();
            offset
        }
        _ => (-libc::EINVAL).into(),
    }
}

/// The properties of the video stream in a container's header.
pub(super) struct StreamHeader {
    pub setup: Setup,
    pub size: Size,
    pub orientation: Orientation,
    pub colours: Colours,
    /// Ticks per second.
    pub timescale: f64,
}

pub(super) struct DemuxedPacket<'a> {
    pub bytes: &'a [u8],
    /// The packet's offset in the file. In MKV, this is the offset of its block header.
    pub position: u64,
    /// The presentation timestamp, or else the decoding timestamp.
    pub time: i64,
    pub has_display_time: bool,
    pub duration: i64,
    pub is_key: bool,
}

pub(super) struct Demuxer<'a> {
    library: &'static Avformat,
    cursor: *mut Cursor<'a>,
    io: *mut IoContext,
    context: *mut FormatContext,
    packet: *mut Packet,
    stream: c_int,
}

impl<'a> Demuxer<'a> {
    /// `format` is FFmpeg's name for the container.
    pub fn open(format: &CStr, input: &'a dyn Input) -> Result<(Self, StreamHeader)> {
        let library = Avformat::get()?;
        // SAFETY: the name is a C string.
        let known = unsafe { (library.av_find_input_format)(format.as_ptr()) };
        if known.is_null() {
            bail!(Io, "this FFmpeg cannot read {format:?}: pip install \"arrow-sheaf[video]\" brings one that can");
        }
        let cursor = Box::into_raw(Box::new(Cursor { input, position: 0, failure: None }));
        // SAFETY: each pointer is checked before it is used, and `drop` frees all that are not null.
        unsafe {
            let mut demuxer = Self {
                library,
                cursor,
                io: null_mut(),
                context: (library.avformat_alloc_context)(),
                packet: (library.av_packet_alloc)(),
                stream: 0,
            };
            let buffer = (library.av_malloc)(BUFFER_BYTES);
            if !buffer.is_null() {
                demuxer.io =
                    (library.avio_alloc_context)(buffer, BUFFER_BYTES as c_int, 0, cursor.cast(), read, null(), seek);
            }
            if demuxer.io.is_null() {
                (library.av_free)(buffer);
            }
            if demuxer.io.is_null() || demuxer.context.is_null() || demuxer.packet.is_null() {
                return Err(Ffmpeg::get()?.failure(OUT_OF_MEMORY));
            }
            // Without `nofillin`, FFmpeg invents the timestamps that a container lacks.
            for (option, value) in
                [(c"protocol_whitelist", c"none"), (c"format_whitelist", format), (c"fflags", c"+nofillin")]
            {
                let code = (library.av_opt_set)(demuxer.context.cast(), option.as_ptr(), value.as_ptr(), 0);
                demuxer.check(code)?;
            }
            (*demuxer.context).io = demuxer.io;
            let code = (library.avformat_open_input)(&mut demuxer.context, c"".as_ptr(), known, null_mut());
            demuxer.check(code)?;
            let header = demuxer.choose_stream()?;
            Ok((demuxer, header))
        }
    }

    /// Selects the first video stream that is not a cover image, and discards the other streams.
    fn choose_stream(&mut self) -> Result<StreamHeader> {
        const VIDEO: c_int = 0;
        const ATTACHED_PIC: c_int = 0x400;
        const DISCARD_ALL: c_int = 48;
        let mut chosen = None;
        // SAFETY: the context is open, and has that many streams, each with its parameters.
        unsafe {
            for number in 0..(*self.context).stream_count as usize {
                let stream = &mut **(*self.context).streams.add(number);
                let is_video = (*stream.parameters).codec.codec_type == VIDEO;
                if chosen.is_none() && is_video && stream.disposition & ATTACHED_PIC == 0 {
                    chosen = Some(&*stream);
                } else {
                    stream.discard = DISCARD_ALL;
                }
            }
        }
        let Some(stream) = chosen else { bail!(Damaged, "it has no video track") };
        self.stream = stream.index;
        // SAFETY: the parameters are live, their record has that many bytes, and a codec's name is a static C string.
        let (parameters, name, extradata) = unsafe {
            let Parameters { codec_id, extradata, extradata_size, .. } = (*stream.parameters).codec;
            let name = CStr::from_ptr((self.library.avcodec_get_name)(codec_id));
            (&*stream.parameters, name, bytes_at(extradata, extradata_size).to_vec())
        };
        let setup =
            Setup { codec: VideoCodec::named(&name.to_string_lossy())?, tag: parameters.codec.codec_tag, extradata };
        let (size, colours) = self.size_and_colours(&parameters.codec)?;
        check_frame_size(size)?;
        let [seconds, ticks] = stream.time_base.map(f64::from);
        Ok(StreamHeader { setup, size, orientation: self.orientation(parameters), colours, timescale: ticks / seconds })
    }

    /// The offsets of these fields differ between versions, so they are read by name from a codec context.
    fn size_and_colours(&mut self, parameters: &Parameters) -> Result<(Size, Colours)> {
        let library = self.library;
        let [mut width, mut height] = [0; 2];
        let mut colours = Colours { matrix: 0, range: 0 };
        // SAFETY: the context is checked before it is used, and each name is a C string.
        let code = unsafe {
            let mut context = (library.avcodec_alloc_context3)(null());
            if context.is_null() {
                return Err(Ffmpeg::get()?.failure(OUT_OF_MEMORY));
            }
            let code = (library.avcodec_parameters_to_context)(context, parameters);
            (library.av_opt_get_image_size)(context, c"video_size".as_ptr(), 0, &mut width, &mut height);
            (library.av_opt_get_int)(context, c"colorspace".as_ptr(), 0, &mut colours.matrix);
            (library.av_opt_get_int)(context, c"color_range".as_ptr(), 0, &mut colours.range);
            (library.avcodec_free_context)(&mut context);
            code
        };
        self.check(code)?;
        Ok((Size { height: height.unsigned_abs() as usize, width: width.unsigned_abs() as usize }, colours))
    }

    fn orientation(&self, parameters: &StreamParameters) -> Orientation {
        const DISPLAY_MATRIX: c_int = 5;
        // SAFETY: the parameters have that many entries, and the size of the one that is read is checked.
        let matrix = unsafe {
            let found = (self.library.av_packet_side_data_get)(
                parameters.side_data,
                parameters.side_data_count,
                DISPLAY_MATRIX,
            );
            let found = found.as_ref().filter(|found| found.size >= size_of::<[i32; 9]>());
            found.map(|found| found.data.cast::<[i32; 9]>().read_unaligned())
        };
        matrix.map_or_else(Orientation::default, |matrix| {
            Orientation::of_matrix([0, 1, 3, 4].map(|at| matrix[at].into()))
        })
    }

    /// The video stream's next packet that is not empty.
    pub fn next_packet(&mut self) -> Result<Option<DemuxedPacket<'_>>> {
        const KEY: c_int = 1;
        const CORRUPT: c_int = 2;
        loop {
            // SAFETY: the context is open, and nothing borrows from the packet.
            let code = unsafe {
                (self.library.av_packet_unref)(self.packet);
                (self.library.av_read_frame)(self.context, self.packet)
            };
            if code == END {
                return self.check(0).map(|()| None);
            }
            self.check(code)?;
            // SAFETY: the packet is live, and only this method changes it.
            let packet = unsafe { &*self.packet };
            if packet.stream_index != self.stream || packet.size <= 0 {
                continue;
            }
            let time = if packet.pts == NO_TIME { packet.dts } else { packet.pts };
            if packet.flags & CORRUPT != 0 || packet.position < 0 || time == NO_TIME {
                bail!(Damaged, "it is truncated or damaged, within a frame");
            }
            return Ok(Some(DemuxedPacket {
                // SAFETY: the packet owns these bytes.
                bytes: unsafe { bytes_at(packet.data, packet.size) },
                position: packet.position.cast_unsigned(),
                time,
                has_display_time: packet.pts != NO_TIME,
                duration: packet.duration,
                is_key: packet.flags & KEY != 0,
            }));
        }
    }

    fn check(&mut self, code: c_int) -> Result<()> {
        // SAFETY: the cursor is live, and FFmpeg is not using it.
        match unsafe { (*self.cursor).failure.clone() } {
            Some(failure) => Err(failure),
            None if code < 0 => Err(Ffmpeg::get()?.failure(code)),
            None => Ok(()),
        }
    }
}

/// # Safety
///
/// If `len` is above 0, `data` has that many bytes, which outlive the result.
unsafe fn bytes_at<'a>(data: *const u8, len: c_int) -> &'a [u8] {
    // SAFETY: as the caller promises.
    if len > 0 { unsafe { std::slice::from_raw_parts(data, len as usize) } } else { &[] }
}

impl Drop for Demuxer<'_> {
    fn drop(&mut self) {
        // SAFETY: each pointer is null or owned, and is not used again. FFmpeg may have replaced the reader's buffer.
        unsafe {
            (self.library.av_packet_free)(&mut self.packet);
            (self.library.avformat_close_input)(&mut self.context);
            if let Some(io) = self.io.as_ref() {
                (self.library.av_free)(io.buffer);
            }
            (self.library.avio_context_free)(&mut self.io);
            drop(Box::from_raw(self.cursor));
        }
    }
}
