//! One of FFmpeg's decoders behind a safe interface: packets in, frames out.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null, null_mut};

use super::ffmpeg::{AGAIN, CodecInfo, END, Ffmpeg, OUT_OF_MEMORY, PADDING, Packet, RawFrame};
use super::frame::{Colours, Frame, PixelFormat, Plane};
use crate::error::{Error, Result, bail, error};
use crate::media::Size;

/// `AV_OPT_SEARCH_CHILDREN`, which reaches a decoder's own options.
const WITH_PRIVATE: c_int = 1;
/// 8192 × 8192. A decoder buffers many frames, so this is lower than the limit for images.
const MAX_FRAME_PIXELS: usize = 1 << 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum VideoCodec {
    Av1,
    H264,
    Hevc,
    Mjpeg,
    Mpeg4,
    Vp8,
    Vp9,
}

impl VideoCodec {
    /// The codec that FFmpeg calls `name`.
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "av1" => Self::Av1,
            "h264" => Self::H264,
            "hevc" => Self::Hevc,
            "mjpeg" => Self::Mjpeg,
            "mpeg4" => Self::Mpeg4,
            "vp8" => Self::Vp8,
            "vp9" => Self::Vp9,
            _ => return Err(unsupported_codec(name)),
        })
    }

    /// FFmpeg's software decoders for the codec, best first.
    fn decoders(self) -> &'static [&'static CStr] {
        match self {
            Self::Av1 => &[c"libdav1d", c"libaom-av1"],
            Self::H264 => &[c"h264"],
            Self::Hevc => &[c"hevc"],
            Self::Mjpeg => &[c"mjpeg"],
            Self::Mpeg4 => &[c"mpeg4"],
            Self::Vp8 => &[c"vp8"],
            Self::Vp9 => &[c"vp9"],
        }
    }

    /// Whether the decoder may delay a frame until it has seen later packets.
    pub fn reorders(self) -> bool {
        matches!(self, Self::H264 | Self::Hevc | Self::Mpeg4)
    }
}

pub(super) fn unsupported_codec(name: impl std::fmt::Display) -> Error {
    error!(
        Damaged,
        "its codec is '{name}', and only AV1, H.264, HEVC, VP8, VP9, MPEG-4 and Motion JPEG are supported: \
         encode it again"
    )
}

/// Rejects an oversized frame in a container's header, before a decoder allocates for it.
pub(super) fn check_frame_size(size: Size) -> Result<()> {
    if size.pixels() > MAX_FRAME_PIXELS {
        bail!(Limit, "its frames are {size}, which exceeds the limit of 2^26 pixels");
    }
    Ok(())
}

/// The parameters that a decoder is opened with. Videos with equal parameters can share decoders.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Setup {
    pub codec: VideoCodec,
    /// The container's FourCC for the codec, or 0. FFmpeg uses it to work around the quirks of some MPEG-4 encoders.
    pub tag: u32,
    /// The container's record of the codec's parameters.
    pub extradata: Vec<u8>,
}

pub(super) struct FfmpegDecoder {
    ffmpeg: &'static Ffmpeg,
    context: *mut c_void,
    packet: *mut Packet,
    frame: *mut RawFrame,
    skips_unreferenced: bool,
}

// SAFETY: the struct owns what its pointers point to, and FFmpeg ties none of it to a thread.
unsafe impl Send for FfmpegDecoder {}

impl FfmpegDecoder {
    pub fn open(setup: &Setup) -> Result<Self> {
        Self::named(setup.codec.decoders(), setup.tag, &setup.extradata)
    }

    /// Opens the first of these decoders that FFmpeg has.
    pub fn named(names: &[&CStr], tag: u32, extradata: &[u8]) -> Result<Self> {
        let ffmpeg = Ffmpeg::get()?;
        // SAFETY: each name is a C string.
        let find = |name: &&CStr| unsafe { (ffmpeg.avcodec_find_decoder_by_name)(name.as_ptr()).as_ref() };
        let Some(codec) = names.iter().find_map(find) else {
            bail!(
                Io,
                "this FFmpeg has no decoder {:?}: pip install \"arrow-sheaf[video]\" brings one that has",
                names[0]
            );
        };
        // SAFETY: these only allocate, and `drop` accepts nulls.
        let mut decoder = unsafe {
            Self {
                ffmpeg,
                context: (ffmpeg.avcodec_alloc_context3)(codec),
                packet: (ffmpeg.av_packet_alloc)(),
                frame: (ffmpeg.av_frame_alloc)(),
                skips_unreferenced: false,
            }
        };
        if decoder.context.is_null() || decoder.packet.is_null() || decoder.frame.is_null() {
            return Err(ffmpeg.failure(OUT_OF_MEMORY));
        }
        decoder.set_parameters(codec, tag, extradata)?;
        // The loader has threads of its own, and errors are reported and not logged.
        decoder.set(c"threads", c"1");
        decoder.set(c"log_level_offset", c"100");
        decoder.set(c"max_pixels", &CString::new(MAX_FRAME_PIXELS.to_string()).expect("digits are not 0"));
        // Otherwise H.264 guesses how far frames are reordered, and drops some while its guess is too low.
        decoder.set(c"strict", c"strict");
        // SAFETY: the context was made for this codec.
        decoder.check(unsafe { (ffmpeg.avcodec_open2)(decoder.context, codec, null_mut()) })?;
        Ok(decoder)
    }

    fn set_parameters(&mut self, codec: &CodecInfo, tag: u32, extradata: &[u8]) -> Result<()> {
        let ffmpeg = self.ffmpeg;
        let size =
            c_int::try_from(extradata.len()).map_err(|_| error!(Damaged, "the codec's parameters are too long"))?;
        // SAFETY: each pointer is checked before it is used. The parameters own the copy, and free it with themselves.
        let code = unsafe {
            let mut parameters = (ffmpeg.avcodec_parameters_alloc)();
            let Some(fields) = parameters.as_mut() else { return self.check(OUT_OF_MEMORY) };
            fields.codec_type = codec.codec_type;
            fields.codec_id = codec.id;
            fields.codec_tag = tag;
            fields.extradata = (ffmpeg.av_mallocz)(extradata.len() + PADDING);
            let mut code = OUT_OF_MEMORY;
            if !fields.extradata.is_null() {
                fields.extradata.copy_from(extradata.as_ptr(), extradata.len());
                fields.extradata_size = size;
                code = (ffmpeg.avcodec_parameters_to_context)(self.context, parameters);
            }
            (ffmpeg.avcodec_parameters_free)(&mut parameters);
            code
        };
        self.check(code)
    }

    fn set(&mut self, option: &CStr, value: &CStr) {
        // SAFETY: the context is live, and both are C strings.
        let code = unsafe { (self.ffmpeg.av_opt_set)(self.context, option.as_ptr(), value.as_ptr(), WITH_PRIVATE) };
        debug_assert!(code >= 0, "FFmpeg rejects {option:?}");
    }

    pub fn get(&self, option: &CStr) -> i64 {
        let mut value = 0;
        // SAFETY: the context is live, and the name is a C string.
        unsafe { (self.ffmpeg.av_opt_get_int)(self.context, option.as_ptr(), 0, &mut value) };
        value
    }

    /// Sets whether damage in the stream is an error, or is concealed.
    pub fn set_strict(&mut self, is_strict: bool) {
        self.set(c"err_detect", if is_strict { c"explode+crccheck" } else { c"0" });
    }

    /// Sets whether to skip the frames that no other frame depends on.
    pub fn skip_unreferenced(&mut self, skips: bool) {
        if std::mem::replace(&mut self.skips_unreferenced, skips) != skips {
            self.set(c"skip_frame", if skips { c"noref" } else { c"default" });
        }
    }

    /// Sends one packet, whose frame will be returned with the number `frame`.
    pub fn send(&mut self, bytes: &[u8], frame: u32) -> Result<()> {
        let Ok(size @ 1..) = c_int::try_from(bytes.len()) else { bail!(Damaged, "a frame has {} bytes", bytes.len()) };
        // SAFETY: the packet is live. It has no buffer of its own, so FFmpeg copies the bytes, and does not write to them.
        let code = unsafe {
            let packet = &mut *self.packet;
            packet.data = bytes.as_ptr().cast_mut();
            packet.size = size;
            packet.pts = frame.into();
            (self.ffmpeg.avcodec_send_packet)(self.context, packet)
        };
        self.check(code)
    }

    /// Flushes the delayed frames. The decoder then accepts no packet until it is [reset](Self::reset).
    pub fn drain(&mut self) -> Result<()> {
        // SAFETY: the context is open.
        self.check(unsafe { (self.ffmpeg.avcodec_send_packet)(self.context, null()) })
    }

    pub fn reset(&mut self) {
        // SAFETY: the context is open.
        unsafe { (self.ffmpeg.avcodec_flush_buffers)(self.context) }
    }

    /// The number of the next decoded frame, which [`Self::frame`] then returns.
    pub fn receive(&mut self) -> Result<Option<i64>> {
        // SAFETY: the context is open, and nothing borrows from the frame.
        match unsafe { (self.ffmpeg.avcodec_receive_frame)(self.context, self.frame) } {
            AGAIN | END => Ok(None),
            // SAFETY: the frame is live.
            code => self.check(code).map(|()| Some(unsafe { (*self.frame).pts })),
        }
    }

    /// The frame that was received last.
    pub fn frame(&self) -> Result<Frame<'_>> {
        // SAFETY: the frame is live, and only `receive` changes it. A format's name is null or a static C string.
        let (raw, name) = unsafe {
            let name = (self.ffmpeg.av_get_pix_fmt_name)((*self.frame).format);
            (&*self.frame, if name.is_null() { c"unknown" } else { CStr::from_ptr(name) })
        };
        let format = PixelFormat::named(&name.to_string_lossy())?;
        let size = Size { height: raw.height as usize, width: raw.width as usize };
        let plane = |at: usize| {
            let size = format.plane_size(at, size);
            let stride = raw.linesize[at] as usize;
            let row_bytes = size.width * format.sample_bytes();
            assert!(raw.linesize[at] > 0 && stride >= row_bytes && size.height > 0 && !raw.data[at].is_null());
            // SAFETY: a decoded frame of this format has these rows, in one allocation that it keeps alive.
            let bytes = unsafe { std::slice::from_raw_parts(raw.data[at], stride * (size.height - 1) + row_bytes) };
            Plane { bytes, stride, size }
        };
        let colours = Colours { matrix: self.get(c"colorspace"), range: self.get(c"color_range") };
        Ok(Frame { planes: (0..format.planes()).map(plane).collect(), format, colours, stretches_odd_chroma: true })
    }

    /// The channels of the frame that was received last, for an audio decoder.
    #[cfg(feature = "audio")]
    pub fn audio_channels(&self) -> Result<Vec<&[f32]>> {
        /// `AV_SAMPLE_FMT_FLTP`
        const PLANES_OF_FLOATS: c_int = 8;
        // SAFETY: the frame is live, and only `receive` changes it.
        let raw = unsafe { &*self.frame };
        // With more planes than fit in `data`, FFmpeg stores them in a separate array.
        if raw.format != PLANES_OF_FLOATS || raw.extended_data.addr() != raw.data.as_ptr().addr() {
            bail!(Damaged, "audio of this codec is read with at most 8 channels: convert it to FLAC");
        }
        // SAFETY: each non-null plane has `nb_samples` aligned floats, which the frame keeps alive.
        let plane = |start: &*const u8| unsafe { std::slice::from_raw_parts(start.cast(), raw.nb_samples as usize) };
        Ok(raw.data.iter().take_while(|start| !start.is_null()).map(plane).collect())
    }

    fn check(&self, code: c_int) -> Result<()> {
        if code >= 0 { Ok(()) } else { Err(self.ffmpeg.failure(code)) }
    }
}

impl Drop for FfmpegDecoder {
    fn drop(&mut self) {
        // SAFETY: each pointer is null or owned, and is not used again. The packet owns no bytes.
        unsafe {
            (self.ffmpeg.av_frame_free)(&mut self.frame);
            (self.ffmpeg.av_packet_free)(&mut self.packet);
            (self.ffmpeg.avcodec_free_context)(&mut self.context);
        }
    }
}
