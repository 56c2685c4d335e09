//! Repairs Polars' null-typed arrays on import. They have one buffer, but Arrow's import requires zero.

use std::ffi::{c_char, c_int, c_void};

use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow::ffi_stream::FFI_ArrowArrayStream;

/// The start of `ArrowArray` in Arrow's C data interface.
#[repr(C)]
struct Header {
    length_nulls_and_offset: [i64; 3],
    n_buffers: i64,
    n_children: i64,
    buffers: *mut *const c_void,
    children: *mut *mut FFI_ArrowArray,
    dictionary: *mut FFI_ArrowArray,
}

/// Hides the buffers of each null-typed array in `array`. The producer still frees them through its private data.
///
/// # Safety
/// `array` is live and owned by the caller. `schema` is within the nesting limit.
pub unsafe fn repair_nulls(array: *mut FFI_ArrowArray, schema: &FFI_ArrowSchema) {
    // SAFETY: the header is the start of the array, whose children and dictionary are live while it is.
    unsafe {
        let Some(header) = array.cast::<Header>().as_mut() else { return };
        if schema.format() == "n" {
            header.n_buffers = 0;
        }
        for (index, child) in (0..header.n_children).zip(schema.children()).filter(|_| !header.children.is_null()) {
            repair_nulls(*header.children.add(index as usize), child);
        }
        if let Some(values) = schema.dictionary() {
            repair_nulls(header.dictionary, values);
        }
    }
}

struct Inner {
    stream: FFI_ArrowArrayStream,
    schema: FFI_ArrowSchema,
}

/// Wraps `stream` to apply [`repair_nulls`] to each array. `schema` is the stream's, and within the nesting limit.
pub fn repair_stream(stream: FFI_ArrowArrayStream, schema: FFI_ArrowSchema) -> FFI_ArrowArrayStream {
    let inner = Box::into_raw(Box::new(Inner { stream, schema })).cast();
    // SAFETY: the four callbacks follow the interface's rules as the inner stream does, and `release` frees that
    // stream.
    unsafe {
        FFI_ArrowArrayStream::new_unchecked(Some(get_schema), Some(get_next), Some(last_error), Some(release), inner)
    }
}

/// # Safety
/// Here and below, `outer` was made by [`repair_stream`], is not released, and is not used by another thread.
unsafe fn inner<'a>(outer: *mut FFI_ArrowArrayStream) -> &'a mut Inner {
    unsafe { &mut *(*outer).private_data().cast() }
}

unsafe extern "C" fn get_schema(outer: *mut FFI_ArrowArrayStream, out: *mut FFI_ArrowSchema) -> c_int {
    unsafe {
        let stream = &mut inner(outer).stream;
        stream.get_schema().map_or(1, |get| get(stream, out))
    }
}

unsafe extern "C" fn get_next(outer: *mut FFI_ArrowArrayStream, out: *mut FFI_ArrowArray) -> c_int {
    unsafe {
        let Inner { stream, schema } = inner(outer);
        let code = stream.get_next().map_or(1, |get| get(stream, out));
        if code == 0 && !(*out).is_released() {
            repair_nulls(out, schema);
        }
        code
    }
}

unsafe extern "C" fn last_error(outer: *mut FFI_ArrowArrayStream) -> *const c_char {
    unsafe {
        let stream = &mut inner(outer).stream;
        stream.get_last_error().map_or(std::ptr::null(), |get| get(stream))
    }
}

unsafe extern "C" fn release(outer: *mut FFI_ArrowArrayStream) {
    unsafe {
        drop(Box::from_raw(inner(outer)));
        (*outer).set_release(None);
    }
}
